//! What `--fail-if-worse` and `--fail-unless` say together.

use std::process::ExitCode;

use itertools::Itertools;

use super::{
    bounds::{Bound, Bounds},
    comparison::Comparison,
    gate::{Gate, Limit, Verdict},
};

#[derive(Clone, Copy, Default)]
pub struct Demands<'a> {
    pub limit: Option<Limit>,
    pub bounds: &'a [Bound],
}

pub struct Verdicts {
    pub gate: Option<Gate>,
    pub bounds: Option<Bounds>,
}

impl Verdicts {
    pub fn of(comparison: &Comparison, Demands { limit, bounds }: Demands) -> Self {
        // A gate's first sweep is only what the others are measured by.
        let judged = &comparison.sweeps[usize::from(limit.is_some())..];
        Self {
            gate: limit.map(|limit| Gate::judge(comparison, limit)),
            bounds: (!bounds.is_empty()).then(|| Bounds::judge(judged, bounds)),
        }
    }

    /// The verdict that gives the exit code comes last.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let of_gate = self.gate.iter().map(|it| (it.verdict(), it.lines()));
        let all = of_gate.chain(self.bounds.iter().map(|it| (it.verdict(), it.lines())));
        let all = all.sorted_by(|a, b| a.0.cmp(&b.0));
        all.flat_map(|(_, lines)| lines)
    }

    /// Each with its topic.
    pub fn summaries(&self) -> impl Iterator<Item = (&str, String)> {
        let of_gate = self.gate.iter().map(|it| ("Gate", it.summary()));
        of_gate.chain(self.bounds.iter().map(|it| ("Bounds", it.summary())))
    }

    pub fn exit_code(&self) -> ExitCode {
        let of_gate = self.gate.iter().map(Gate::verdict);
        let all = of_gate.chain(self.bounds.iter().map(Bounds::verdict));
        all.max().map_or(ExitCode::SUCCESS, Verdict::exit_code)
    }
}
