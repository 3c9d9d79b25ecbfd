//! Which cases run, and the table of their results.

use crate::measure::Sample;

#[derive(clap::Parser)]
pub struct Bench {
    /// Only the cases whose names start with one of these; `NAME$` is that case alone.
    names: Vec<String>,
    /// Also the other databases, topologies, sizes and shapes.
    #[arg(long)]
    wide: bool,
    /// How many runs each median is taken from.
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// One run, including whatever untimed preparation it needs.
pub type Contender<'a> = &'a mut dyn FnMut() -> Sample;

impl Bench {
    /// Whether to run a case of the main table.
    pub fn wants(&self, case: &str) -> bool {
        let case = format!("{case}$");
        self.names.is_empty() || self.names.iter().any(|name| case.starts_with(name))
    }

    /// Whether to run a case that takes `--wide`, or its whole name.
    pub fn wants_wide(&self, case: &str) -> bool {
        self.wants(case) && (self.wide || self.names.iter().any(|name| name.trim_end_matches('$') == case))
    }

    pub fn print_heading() {
        println!(
            "| Case | Product | Peer | Limit | Peer ÷ product | Product ÷ limit | Peak memory | Target |"
        );
        println!("|---|---|---|---|---|---|---|---|");
    }

    /// Runs the contenders in turn, so that noise hits them alike, and prints their medians.
    pub fn compare(
        &self,
        case: &str,
        target: &str,
        product: Contender,
        mut peer: Option<Contender>,
        mut limit: Option<Contender>,
    ) {
        let [mut products, mut peers, mut limits] = [const { Vec::new() }; 3];
        for _ in 0..self.rounds.get() {
            products.push(product());
            peers.extend(peer.as_mut().map(|run| run()));
            limits.extend(limit.as_mut().map(|run| run()));
        }
        let peak = products.iter().filter_map(|sample| sample.peak_bytes).max();
        let [product, peer, limit] =
            [products, peers, limits].map(|samples| median(samples.iter().map(|sample| sample.seconds)));
        let ratio = |above: Option<f64>, below: Option<f64>| {
            above.zip(below).map(|(above, below)| format!("{:.2}×", above / below))
        };
        let cells = [
            product.map(time),
            peer.map(time),
            limit.map(time),
            ratio(peer, product),
            ratio(product, limit),
            peak.map(megabytes),
        ];
        println!("| {case} | {} | {target} |", cells.map(Option::unwrap_or_default).join(" | "));
    }

    /// Prints a result that is no race, such as a share or a size.
    pub fn figure(&self, case: &str, target: &str, result: &str) {
        println!("| {case} | {result} | | | | | | {target} |");
    }

    pub fn median_of(&self, mut measure: impl FnMut() -> f64) -> f64 {
        median((0..self.rounds.get()).map(|_| measure())).expect("at least one round")
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn time(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{:.2} µs", seconds * 1e6),
    }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / 1e6)
}
