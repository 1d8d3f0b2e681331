//! The report's figures as JSON, a format that scripts rely on: docs/reports.md.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{
    answers::answers,
    capacity::capacities,
    comparison::Comparison,
    conditions,
    dataset::Dataset,
    figures::{Figures, Spread},
    metric::{METRICS, Metric},
    placement, releases, sharing,
    verdicts::Verdicts,
};
use crate::plan::Point;

const FORMAT: &str = "fiorpma-figures";
const VERSION: u64 = 1;

pub fn json(comparison: &Comparison, verdicts: &Verdicts) -> String {
    let answers = answers(comparison).into_iter();
    let sweep = |(index, sweep): (usize, &Dataset)| {
        let caveats = conditions::caveats(sweep).into_iter();
        json!({
            "label": sweep.label,
            "started": sweep.manifest.started,
            "caveats": caveats.map(|(what, so)| format!("{what} {so}")).collect_vec(),
            "objectives": objectives(sweep),
            "points": sweep.points.keys().map(|it| point(comparison, index, it)).collect_vec(),
            "releases": releases::of(sweep),
            "disks": sweep.manifest.site.disks().collect_vec(),
            "placement": placement::all(&sweep.manifest),
            "sharing": sharing::json(sweep),
        })
    };
    let all = json!({
        "format": FORMAT,
        "version": VERSION,
        "answers": answers.map(|(topic, text)| json!({"topic": topic, "text": text})).collect_vec(),
        "sweeps": comparison.sweeps.iter().enumerate().map(sweep).collect_vec(),
        "gate": verdicts.gate,
        "bounds": verdicts.bounds,
    });
    format!("{all:#}\n")
}

fn objectives(sweep: &Dataset) -> Vec<Value> {
    let mut all = Vec::new();
    for study in &sweep.manifest.plan.studies {
        let Some(objective) = study.load_objective() else {
            continue;
        };
        all.extend(capacities(sweep, study).into_iter().map(|it| {
            json!({
                "study": study.title,
                "objective": objective,
                "series": it.series,
                "point": it.best().map(|(point, _)| point.id(0)),
                "kiops": it.best().map(|(_, rate)| rate),
            })
        }));
    }
    all
}

fn point(comparison: &Comparison, index: usize, point: &Point) -> Value {
    let sweep = &comparison.sweeps[index];
    let (measured, manifest) = (&sweep.points[point], &sweep.manifest);
    let in_context = |metric, figure: &mut Value| {
        for (baseline, share) in sweep.shares(point, metric) {
            figure[format!("of_{baseline}")] = share.into();
        }
        if let Some(ratio) = comparison.ratio(index, point, metric) {
            figure["ratio"] = ratio.value.into();
            figure["interval"] = json!(ratio.interval);
            figure["difference"] = ratio.difference.words().into();
        }
    };
    let host = |(number, it)| json!({"host": sweep.client_name(number), "figures": figures(it, |_, _| ())});
    let shown = Point {
        quorum: point.needed_servers(),
        ..*point
    };
    json!({
        "id": point.id(0),
        "axes": shown,
        "persistent": manifest.site.is_persistent(point, &manifest.setup),
        "status": measured.status(),
        "doubtful": measured.is_doubtful,
        "remarks": measured.remarks.iter().map(ToString::to_string).collect_vec(),
        "runs": measured.total.runs,
        "ios": u64::try_from(measured.total.ios).unwrap_or(u64::MAX),
        "buffered_writes": measured.disk_writes.buffered(),
        "figures": figures(&measured.total, in_context),
        "hosts": measured.hosts.iter().enumerate().map(host).collect_vec(),
        "breakdown": measured.breakdown.means(),
        "answer_times": measured.answer_times.servers().collect_vec(),
    })
}

fn figures(figures: &Figures, add: impl Fn(Metric, &mut Value)) -> Map<String, Value> {
    let figure = |&(name, metric): &(&str, Metric)| {
        let Spread { value, least, most } = figures.get(metric)?.spread;
        let mut figure = json!({"value": value, "min": least, "max": most});
        add(metric, &mut figure);
        Some((name.into(), figure))
    };
    METRICS.iter().filter_map(figure).collect()
}
