//! Sorts a study's points into the series of its charts, and names them.

use indexmap::IndexMap;
use itertools::Itertools;

use super::{
    comparison::Comparison,
    dataset::{Dataset, Measured},
};
use crate::plan::{Against, Point, Setting, Study};

/// Points that differ only along a study's axis.
pub struct Series {
    pub name: String,
    /// The settings that tell it from other series of its variant.
    pub settings: Vec<String>,
    /// In their order along the axis.
    pub members: Vec<Member>,
    pub is_drawn: bool,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub point: Point,
    /// The study's point in whose place it stands. A baseline may lack the study's axis.
    pub place: Point,
    pub by_majority: bool,
}

/// One sweep's measurement of a point, under a name that tells it from the study's others.
pub struct Row<'a> {
    pub name: String,
    pub sweep: &'a Dataset,
    pub measured: &'a Measured,
}

impl Series {
    pub fn name_at(&self, place: &Point, against: Against) -> String {
        [self.name.clone()]
            .into_iter()
            .chain(place.place(against))
            .join(", ")
    }

    pub fn variant(&self) -> String {
        self.members[0].point.variant()
    }
}

/// Returns the settings that the study's own points share, in words, and the series.
pub fn split(study: &Study) -> (String, Vec<Series>) {
    let series_of = |is_drawn, of: &dyn Fn(&Point) -> Option<Member>| {
        group(
            study.against,
            &study.points.iter().filter_map(of).collect_vec(),
            is_drawn,
        )
    };
    let own = |point| Member {
        point,
        place: point,
        by_majority: false,
    };
    let (shared, mut all) = group(study.against, &own_members(study), true);
    let (_, closed_loops) = series_of(false, &|point| point.saturation().map(own));
    all.extend(closed_loops.into_iter().map(|it| Series {
        name: it.name + ", closed loop",
        ..it
    }));
    for &kind in &study.baselines {
        let is_drawn = study.points[0].position(study.against).is_some();
        let baseline = |&place: &Point| {
            place.baseline(kind).map(|point| Member {
                point,
                ..own(place)
            })
        };
        all.extend(series_of(is_drawn, &baseline).1);
    }
    (shared, all)
}

pub fn rows<'a>(comparison: &'a Comparison, against: Against, all: &[Series]) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for series in all {
        for Member { point, place, .. } in &series.members {
            for (index, measured) in comparison.at(point) {
                let sweep = &comparison.sweeps[index];
                let label = comparison.several().then(|| format!("{}: ", sweep.label));
                let name =
                    label.unwrap_or_default() + &series.name_at(place, against) + measured.signs();
                rows.push(Row {
                    name,
                    sweep,
                    measured,
                });
            }
        }
    }
    rows
}

/// A majority is one series, whatever its size. That of one or two servers is all of them, so such
/// a point may stand in two.
fn own_members(study: &Study) -> Vec<Member> {
    let is_majority = |it: &Point| study.majority && it.needed_servers() == it.majority();
    let others = study.points.iter().filter(|it| !is_majority(it));
    let other_quorums = others.map(|it| it.quorum).unique().collect_vec();
    let members = |&point: &Point| {
        let by_number = !is_majority(&point) || other_quorums.contains(&point.quorum);
        let ways = [
            by_number.then_some(false),
            is_majority(&point).then_some(true),
        ];
        ways.into_iter().flatten().map(move |by_majority| Member {
            point,
            place: point,
            by_majority,
        })
    };
    study.points.iter().flat_map(members).collect()
}

fn group(against: Against, members: &[Member], is_drawn: bool) -> (String, Vec<Series>) {
    let off_axis = |member: &Member| {
        let settings = member
            .point
            .settings()
            .into_iter()
            .map(|it| match member.by_majority {
                true => it.with_a_majority(),
                false => it,
            });
        settings.filter(|it| !it.lies_along(against)).collect_vec()
    };
    let all = members.iter().map(off_axis).collect_vec();
    let is_shared = |index: usize| all.iter().map(|it| &it[index].words).all_equal();
    let count = all.first().map_or(0, Vec::len);
    let (shared, varied): (Vec<_>, Vec<_>) = (0..count).partition(|&it| is_shared(it));

    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (member, settings) in members.iter().zip(&all) {
        let words = varied.iter().map(|&index| settings[index].words.clone());
        let key = (member.point.variant(), words.collect_vec());
        groups.entry(key).or_default().push(*member);
    }
    let series = groups.into_iter().map(|((variant, settings), members)| {
        let order = |Member { place, point, .. }: &Member| {
            (
                place.position(against),
                point.rate,
                point.arrival_rate,
                point.offered,
            )
        };
        let name = [&variant].into_iter().chain(&settings).join(", ");
        Series {
            name,
            settings,
            members: members
                .into_iter()
                .unique_by(order)
                .sorted_by_key(order)
                .collect(),
            is_drawn,
        }
    });
    let shared = shared.iter().map(|&index| &all[0][index]);
    (Setting::describe(shared), series.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::parse;

    #[test]
    fn a_majority_is_one_series() {
        let text = "[[study]]\nshow = 'latency'\nagainst = 'replicas'\n\
                    replicas = [1, 3, 5]\nquorum = ['all', 'majority']";
        let (_, all) = split(&parse(text).unwrap().fitted(&[]).studies[0]);
        let quorums = |it: &Series| {
            it.members
                .iter()
                .map(|it| it.point.needed_servers())
                .join(" ")
        };
        assert_eq!(
            all.iter()
                .map(|it| format!("{}: {}", it.settings[0], quorums(it)))
                .collect_vec(),
            ["quorum of all: 1 3 5", "quorum of a majority: 1 2 3"]
        );
    }
}
