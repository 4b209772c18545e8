const { recommended } = require("@eslint/js").configs;

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "srcdoc"];

module.exports = [
  recommended,
  {
    rules: {
      // The type checker knows the browser's names.
      "no-undef": "off",
      eqeqeq: "error",
      "no-eval": "error",
      "max-len": ["error", 120],
      "no-restricted-syntax": [
        "error",
        ...markup.map((name) => ({ selector: `Identifier[name=${name}]`, message: "Users' text must stay text." })),
      ],
    },
  },
];
