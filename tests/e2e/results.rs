//! Finding one result of the last run.

use serde_json::Value;

use crate::sandbox::Sandbox;

impl Sandbox {
    /// The first result of `metric` whose case has all of these keys and values.
    #[track_caller]
    pub fn result(&self, metric: &str, case: Value) -> Value {
        let summary = self.summary();
        let has = |result: &Value| case.as_object().unwrap().iter().all(|(key, value)| result["case"][key] == *value);
        let found = summary["results"].as_array().unwrap().iter().find(|it| it["metric"] == metric && has(it));
        found.unwrap_or_else(|| panic!("there is no {metric} of {case}")).clone()
    }

    /// The median of such a result, which must be verified.
    #[track_caller]
    pub fn verified(&self, metric: &str, case: Value) -> f64 {
        let result = self.result(metric, case);
        assert_eq!(result["verdict"], "verified", "{result}");
        result["median"].as_f64().unwrap()
    }
}
