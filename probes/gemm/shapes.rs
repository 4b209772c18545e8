//! The shapes that the parameters ask for: given ones, those of a model's prefill, and those that a search tries.

use camino::Utf8Path;

use super::operands::element;
use crate::base::lists::{grouped, unique};
use crate::base::llm::{self, Read, Token};
use crate::base::model::{MAX_DIMENSION, Params, read_dimensions};
use crate::base::units::printable;
use crate::probes::decode::shapes::{NAMES as MODELS, token_of};
use crate::probes::mma::format::Format;

pub const BEST: &str = "best";
pub const WORDS: [&str; 5] = [BEST, MODELS[0], MODELS[1], MODELS[2], MODELS[3]];
/// The shape that data sheets and comparisons use.
const SQUARE: Shape = Shape([8192; 3]);
/// The most that the three values of K in a search add up to.
pub const SEARCHED_DEPTHS: u64 = 7 * SQUARE.0[2] as u64 / 2;
/// What the library's fast kernels want of a matrix's address.
const ALIGNMENT: u64 = 1024;
/// The rows and columns of the output that a unit usually takes at once.
const TILE: [u32; 2] = [128, 256];

/// M, N and K: tokens, outputs and inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape(pub [u32; 3]);

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}x{}x{}", self.0[0], self.0[1], self.0[2])
    }
}

impl Shape {
    pub fn operations(self) -> f64 {
        2.0 * self.0.map(f64::from).iter().product::<f64>()
    }

    /// The bytes of the input, the weights and the output.
    pub fn bytes(self, format: Format) -> [u64; 3] {
        let (operand, [m, n, k]) = (element(format), self.0);
        let rows = [(m, operand.row_bytes(k)), (n, operand.row_bytes(k)), (m, operand.product().row_bytes(n))];
        rows.map(|(count, bytes)| u64::from(count) * bytes)
    }

    /// The same, with the gap to the next matrix.
    pub fn strides(self, format: Format) -> [u64; 3] {
        self.bytes(format).map(|bytes| bytes.next_multiple_of(ALIGNMENT))
    }

    /// The memory of this many products, which share their input.
    pub fn space(self, format: Format, products: u64) -> u64 {
        let [input, weights, output] = self.strides(format);
        input + products * (weights + output)
    }
}

/// The products of a model's layers for one batch of a prompt, each with how often it comes.
pub struct Prefill {
    pub model: String,
    pub products: Vec<(Shape, u64)>,
}

impl Prefill {
    /// Matrices that take one input are one product. Tokens are spread evenly over the experts. The last matrix gives the
    /// logits, which only a prompt's last token needs, so it is left out.
    fn of(model: String, token: &Token, tokens: u64) -> Result<Self, String> {
        let steps = token.reads.iter().filter_map(|read| if let Read::Products(all) = read { Some(all) } else { None });
        let (mut steps, mut products) = (Vec::from_iter(steps), Vec::new());
        steps.pop();
        for matrices in steps {
            for ((columns, experts), rows) in
                grouped(matrices.iter().map(|it| ((it.columns, it.experts.map(|of| (of.used, of.all))), it.rows)))
            {
                let (used, all) = experts.unwrap_or((1, 1));
                let busy = u64::from(all).min(tokens * u64::from(used)).max(1);
                let sizes = [(tokens * u64::from(used)).div_ceil(busy), rows.iter().sum(), columns];
                if sizes.iter().any(|size| !(1..=MAX_DIMENSION.into()).contains(size)) {
                    return Err(format!("{model} has a matrix with a side that is not from 1 to {MAX_DIMENSION}"));
                }
                products.push((Shape(sizes.map(|size| size as u32)), busy));
            }
        }
        let products =
            Vec::from_iter(grouped(products).into_iter().map(|(shape, counts)| (shape, counts.iter().sum())));
        match products.is_empty() {
            true => Err(format!("{model} has no layer with a matrix: see \"echolock model\"")),
            false => Ok(Self { model, products }),
        }
    }
}

#[derive(Default)]
pub struct Shapes {
    /// The given ones, and then the models'.
    pub fixed: Vec<Shape>,
    pub searches: bool,
    pub prefills: Vec<Prefill>,
}

impl Shapes {
    pub fn of(params: &Params) -> Result<Self, String> {
        let (names, file) = (params.list("shapes").iter().filter_map(|name| name.as_str()), params.text("model"));
        if params.list("shapes").is_empty() && file.is_none() {
            return Ok(Self { fixed: vec![SQUARE], searches: true, prefills: Vec::new() });
        }
        let mut models = Vec::from_iter(
            unique(names.clone()).into_iter().filter_map(|name| Some((name.to_owned(), token_of(name)?))),
        );
        if let Some(path) = file.map(Utf8Path::new) {
            let token = llm::open(path).map_err(|error| error.to_string())?.token();
            let name = printable(llm::short_name(path));
            models.push((if WORDS.contains(&name.as_str()) { format!("{name} (file)") } else { name }, token));
        }
        let tokens = params.count("tokens").unwrap_or(1);
        let prefills = models.into_iter().map(|(name, token)| Prefill::of(name, &token, tokens));
        let prefills = prefills.collect::<Result<Vec<_>, _>>()?;
        let of_models = prefills.iter().flat_map(|prefill| &prefill.products).map(|(shape, _)| *shape);
        let fixed = unique(names.clone().filter_map(read_dimensions).map(Shape).chain(of_models));
        Ok(Self { fixed, searches: names.clone().any(|name| name == BEST), prefills })
    }
}

/// The shapes that a search tries in `space` bytes. Beside each round one is the next whose tiles fill every unit in
/// whole waves, since an idle unit in the last wave is the usual loss.
pub fn candidates(format: Format, units: u32, space: u64) -> Vec<Shape> {
    let fits = |shape: &Shape| shape.space(format, 1) <= space;
    let sides = (6..=SQUARE.0[0].ilog2()).rev().map(|power| 1 << power);
    let side = sides.into_iter().find(|side| fits(&Shape([*side, *side, 2 * side]))).unwrap_or(64);
    let outputs = [[4, 4], [4, 2], [2, 2], [2, 1], [1, 1]].map(|shares| shares.map(|share| side / share));
    let with_whole_waves = |[m, n]: [u32; 2]| {
        let is_whole = |m: &u32| n >= TILE[1] && (m / TILE[0] * (n / TILE[1])).is_multiple_of(units);
        let taller = (m.next_multiple_of(TILE[0])..=m * 5 / 2).step_by(TILE[0] as usize).find(is_whole);
        [m].into_iter().chain(taller).map(move |m| [m, n])
    };
    let with_depths = |[m, n]: [u32; 2]| [side / 2, side, 2 * side].map(|k| Shape([m, n, k]));
    unique(outputs.into_iter().flat_map(with_whole_waves).flat_map(with_depths).filter(fits))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::GIB;

    fn products(model: &str) -> Vec<String> {
        let prefill = Prefill::of(model.into(), &token_of(model).unwrap(), 512).unwrap();
        prefill.products.iter().map(|(shape, count)| format!("{count} {shape}")).collect()
    }

    #[test]
    fn a_prefill_has_each_layers_products_and_spreads_its_tokens_over_the_experts() {
        let dense = ["32 512x6144x4096", "32 512x4096x4096", "32 512x28672x4096", "32 512x4096x14336"];
        assert_eq!(products("llama-3.1-8b"), dense);
        assert_eq!(products("gpt-oss-20b")[2..], ["24 512x32x2880", "768 64x5760x2880", "768 64x2880x2880"]);
    }

    #[test]
    fn a_search_tries_the_square_and_whole_waves_within_its_memory() {
        let tried = candidates(Format::Bf16, 132, GIB);
        assert!(
            tried.contains(&SQUARE) && tried.contains(&Shape([4224, 4096, 8192])) && tried.len() <= 30,
            "{tried:?}"
        );
        assert!(candidates(Format::Tf32, 16, GIB / 8).iter().all(|shape| shape.space(Format::Tf32, 1) <= GIB / 8));
    }
}
