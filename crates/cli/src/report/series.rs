//! Sorts a study's points into the series of its charts, and names them.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::plan::{Point, Setting, Study};

/// The points of a study that differ only along its axis.
pub struct Series {
    pub name: String,
    /// The settings that tell it from other series of its variant.
    pub settings: Vec<String>,
    /// In their order along the axis.
    pub points: Vec<Point>,
}

/// Returns the settings that all points share, in words, and the series.
pub fn split(study: &Study) -> (String, Vec<Series>) {
    let off_axis = |point: &Point| {
        let settings = point.settings().into_iter();
        settings
            .filter(|it| it.axis != Some(study.against))
            .collect_vec()
    };
    let all = study.points.iter().map(off_axis).collect_vec();
    let is_shared = |index: usize| all.iter().map(|it| &it[index].words).all_equal();
    let (shared, varied): (Vec<_>, Vec<_>) = (0..all[0].len()).partition(|&it| is_shared(it));

    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (point, settings) in study.points.iter().zip(&all) {
        let words = varied.iter().map(|&index| settings[index].words.clone());
        let key = (point.variant(), words.collect_vec());
        groups.entry(key).or_default().push(*point);
    }
    let series = groups.into_iter().map(|((variant, settings), mut points)| {
        points.sort_by_key(|point| point.position(study.against));
        let name = [&variant].into_iter().chain(&settings).join(", ");
        Series {
            name,
            settings,
            points,
        }
    });
    let shared = shared.iter().map(|&index| &all[0][index]);
    (Setting::describe(shared), series.collect())
}
