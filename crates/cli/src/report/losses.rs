//! Which of a comparison's many ratios are losses that chance does not explain, and how large they
//! are at the least. The page and the gate both go by this.

use std::collections::HashMap;

use distrs::Normal;
use itertools::Itertools;

use super::{
    figures::Estimate,
    metric::{BANDWIDTH, Io, MEAN, Metric},
    ratio::{BIN_WIDTH, Change, Difference, Ratio},
};
use crate::plan::Point;

/// How often chance may pass for a loss in sweeps that do not differ. These add up to one in twenty.
const RISK_OVERALL: [(Metric, f64); 2] = [(MEAN, 0.025), (BANDWIDTH, 0.005)];
const RISK_AT_POINTS: f64 = 0.02;
/// How often an overall loss that is real may be overstated.
const RISK_IN_SIZE: f64 = 0.05;

/// A figure of one point in the old sweep and the new.
pub struct Pair<'a> {
    pub point: Point,
    pub metric: Metric,
    pub estimates: [Estimate; 2],
    /// In the order of the rounds.
    pub runs: [&'a [f64]; 2],
}

pub struct Compared {
    /// `None` for all points together.
    pub point: Option<Point>,
    pub metric: Metric,
    pub old: Estimate,
    pub new: Estimate,
    pub ratio: Ratio,
    /// The ratio is at least this bad, beyond chance. Only one that is called worse can have it.
    pub proven: Option<f64>,
}

/// The overall figures come last. They need `has_whole_rounds`. `share` is this comparison's of
/// the risk.
pub fn compare(pairs: &[Pair], has_whole_rounds: bool, share: f64) -> Vec<Compared> {
    let overall = RISK_OVERALL
        .into_iter()
        .filter(|_| has_whole_rounds)
        .filter_map(|(metric, risk)| overall(pairs, metric, risk * share));
    let mut all = at_points(pairs, RISK_AT_POINTS * share);
    all.extend(overall);
    all
}

/// A round's geometric mean over the points counts as one run, because a machine that drifts moves
/// all the points of a round together.
fn overall(pairs: &[Pair], metric: Metric, risk: f64) -> Option<Compared> {
    let is_own = |it: &&Pair| it.metric == metric && !it.point.method.is_baseline();
    let pairs = pairs.iter().filter(is_own).collect_vec();
    let count = Some(pairs.len() as f64).filter(|&it| it > 1.0)?;
    let rounds = |side: usize| {
        let mut lengths = pairs.iter().map(|it| it.runs[side].len());
        let mean = |round: usize| {
            pairs
                .iter()
                .map(|it| it.runs[side][round].ln())
                .sum::<f64>()
                / count
        };
        let rounds = 0..lengths.all_equal_value().ok()?;
        Estimate::of(&rounds.map(|round| mean(round).exp()).collect_vec())
    };
    let (old, new) = (rounds(0)?, rounds(1)?);
    // A few rounds can agree by luck, but they are no steadier than their points allow.
    let squares = pairs.iter().filter_map(|it| it.change());
    let least = squares.map(|it| it.error.powi(2)).sum::<f64>().sqrt() / count;
    let change = Change::between(&old, &new).map(|it| it.with_even_noise(it.error.max(least)));
    let ratio = Ratio::from_change(&new, &old, metric, change)?;
    let is_real = |it: &Change| ratio.loss_beyond(it.margin(risk), metric).is_some();
    let proven = change.filter(is_real);
    Some(Compared {
        proven: proven.and_then(|it| ratio.loss_beyond(it.margin(RISK_IN_SIZE), metric)),
        point: None,
        metric,
        old,
        new,
        ratio,
    })
}

/// Two margins share `risk`, and the narrower holds. One takes a figure's own noise, and divides
/// its part among all figures. With few runs that proves next to nothing, so the other takes the
/// most noise that any figure of the kind has, and need divide only among the kinds.
fn at_points(pairs: &[Pair], risk: f64) -> Vec<Compared> {
    let errors = pairs
        .iter()
        .filter_map(|it| Some((it.kind(), it.change()?.error)));
    let mut kinds: HashMap<_, _> = errors.into_group_map();
    (kinds.values_mut()).for_each(|it| it.sort_by(f64::total_cmp));
    let all = kinds.values().flatten().copied();
    let all = all.sorted_by(f64::total_cmp).collect_vec();
    let margin = |pair: &Pair, change: Change| {
        let kind = &kinds[&pair.kind()];
        // A kind of few figures may miss a second mode that the points' other figures show.
        let least = match kind.len() {
            ..8 => all[all.len() * 2 / 3].max(BIN_WIDTH / 2.0),
            _ => BIN_WIDTH / 2.0,
        };
        let [usual, most] = [kind.len() * 7 / 8, kind.len() - 1].map(|it| kind[it].max(least));
        let each = risk * 0.15 / pairs.len() as f64;
        let of_a_kind = risk * 0.85 / kinds.len() as f64;
        // A few runs can agree by luck, so the loss must stand out among its kind as well.
        let own = change.with_even_noise(change.error).margin(each);
        let own = own.max(Normal::ppf(1.0 - each, 0.0, usual));
        own.min(change.with_even_noise(most).margin(of_a_kind))
    };
    let compared = |pair: &Pair| {
        let ([old, new], metric) = (pair.estimates, pair.metric);
        let ratio = Ratio::of(&new, &old, metric)?;
        let change = pair.change();
        let change = change.filter(|_| ratio.difference == Difference::Worse);
        Some(Compared {
            proven: change.and_then(|it| ratio.loss_beyond(margin(pair, it), metric)),
            point: Some(pair.point),
            metric,
            old,
            new,
            ratio,
        })
    };
    pairs.iter().filter_map(compared).collect()
}

impl Pair<'_> {
    fn change(&self) -> Option<Change> {
        Change::between(&self.estimates[0], &self.estimates[1])
    }

    fn kind(&self) -> Option<Metric> {
        self.metric.of(Io::All)
    }
}

impl Compared {
    pub fn place(&self) -> String {
        (self.point).map_or("all points together".into(), |it| it.to_string())
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::report::metric::{P50, P99, P99_9};

    const KINDS: [Metric; 5] = [MEAN, P50, P99, P99_9, BANDWIDTH];

    /// Draws a run of a figure, given a number from 0 to 1 that is that figure's own.
    type Noise = fn(&mut Rng, f64) -> f64;

    fn lognormal(rng: &mut Rng, deviation: f64) -> f64 {
        (deviation * Normal::ppf(rng.f64().max(1e-12), 0.0, 1.0)).exp()
    }

    #[derive(Clone, Copy, Debug)]
    struct Trial {
        points: usize,
        /// Of the old sweep and the new.
        runs: [usize; 2],
        noise: Noise,
        /// The deviation of what slows all the figures of a round alike.
        drift: f64,
        /// How many times slower the new sweep is, by the index of a figure.
        slower: fn(usize) -> f64,
        limit_percent: f64,
    }

    impl Trial {
        fn new(points: usize, runs: usize, noise: Noise) -> Self {
            Self {
                points,
                runs: [runs; 2],
                noise,
                drift: 0.0,
                slower: |_| 1.0,
                limit_percent: 20.0,
            }
        }

        /// In how many comparisons a loss beyond the limit is proven.
        fn losses_in(self, seeds: u64) -> u64 {
            (0..seeds).filter(|&seed| self.has_loss(seed)).count() as u64
        }

        fn has_loss(self, seed: u64) -> bool {
            let rng = &mut Rng::with_seed(seed);
            let rounds =
                (self.runs).map(|runs| (0..runs).map(|_| lognormal(rng, self.drift)).collect_vec());
            let figure = |(index, metric): (usize, Metric)| {
                let (own, power) = (rng.f64(), if metric == BANDWIDTH { -1 } else { 1 });
                let runs = [(0, 1.0), (1, (self.slower)(index))].map(|(side, slower)| {
                    let run = |round: &f64| (slower * round).powi(power) * (self.noise)(rng, own);
                    rounds[side].iter().map(run).collect_vec()
                });
                (metric, runs)
            };
            let metrics = KINDS.into_iter().cycle().take(self.points * KINDS.len());
            let figures = metrics.enumerate().map(figure).collect_vec();
            let pairs = figures.iter().map(|(metric, runs)| Pair {
                point: Point::default(),
                metric: *metric,
                estimates: runs.each_ref().map(|it| Estimate::of(it).unwrap()),
                runs: runs.each_ref().map(Vec::as_slice),
            });
            let all = compare(&pairs.collect_vec(), true, 1.0);
            let mut proven = all.iter().filter_map(|it| Some((it, it.proven?)));
            assert!(all.len() >= figures.len(), "every figure has a ratio");
            proven.any(|(it, least)| {
                assert_eq!(it.ratio.difference, Difference::Worse);
                it.metric.loss_percent(least) > self.limit_percent
            })
        }

        #[track_caller]
        fn assert_rarely_loses(self) {
            // Few points come nearest to the bound, so they take more seeds to tell.
            let seeds = (4000 / self.points as u64).max(200);
            let losses = self.losses_in(seeds);
            assert!(losses <= seeds / 20, "{losses} of {seeds}: {self:?}");
        }
    }

    const SHAPES: [(usize, usize); 9] = [
        (1, 2),
        (1, 3),
        (2, 2),
        (2, 3),
        (4, 2),
        (4, 3),
        (40, 2),
        (40, 3),
        (10, 8),
    ];

    #[test]
    fn samples_of_one_distribution_lose_at_most_one_time_in_twenty() {
        let noises: [Noise; 4] = [
            |rng, _| lognormal(rng, 0.5),
            |rng, own| lognormal(rng, 0.01 + own.powi(4)),
            |rng, _| lognormal(rng, 0.05) * if rng.u8(..10) == 0 { 10.0 } else { 1.0 },
            |rng, _| lognormal(rng, 0.05) * if rng.bool() { 2.0 } else { 1.0 },
        ];
        for (noise, (points, runs)) in noises.into_iter().cartesian_product(SHAPES) {
            Trial::new(points, runs, noise).assert_rarely_loses();
        }
    }

    #[test]
    fn that_holds_with_a_limit_of_nothing_and_rounds_that_drift() {
        let shapes = SHAPES.map(|(points, runs)| (points, [runs; 2]));
        let shapes = shapes.into_iter().chain([(4, [2, 8]), (4, [8, 2])]);
        for ((points, runs), drift) in shapes.cartesian_product([0.0, 0.1, 0.5]) {
            let trial = Trial {
                runs,
                drift,
                limit_percent: 0.0,
                ..Trial::new(points, 0, |rng, _| lognormal(rng, 0.1))
            };
            trial.assert_rarely_loses();
        }
    }

    #[test]
    fn one_figure_that_is_clearly_worse_loses_and_one_within_the_limit_does_not() {
        let losses = |trial, slower| Trial { slower, ..trial }.losses_in(200);
        let quiet = |points| Trial::new(points, 3, |rng, _| lognormal(rng, 0.02));
        for points in [1, 40] {
            let first_by_far = |it| if it == 0 { 1.6 } else { 1.0 };
            assert_eq!(losses(quiet(points), first_by_far), 200);
        }
        assert_eq!(losses(quiet(40), |it| if it == 0 { 1.19 } else { 1.0 }), 0);
        assert_eq!(losses(quiet(40), |it| if it == 0 { 0.1 } else { 1.0 }), 0);
        let brief = Trial::new(40, 2, |rng, _| lognormal(rng, 0.1));
        assert_eq!(losses(brief, |it| if it == 0 { 100.0 } else { 1.0 }), 200);
    }

    #[test]
    fn noisy_points_that_are_all_twice_as_slow_lose_together() {
        for (points, runs, least) in [(4, 2, 170), (4, 3, 198), (40, 2, 200)] {
            let trial = Trial {
                slower: |_| 2.0,
                ..Trial::new(points, runs, |rng, _| lognormal(rng, 0.2))
            };
            let losses = trial.losses_in(200);
            assert!(losses >= least, "{losses} of 200: {trial:?}");
        }
    }
}
