//! The report as one HTML file. maud escapes all text but our own files and the charts.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    answers::answers, comparison::Comparison, conditions, dataset::Dataset, gate::Gate,
    headline::headline, releases, section::section,
};

/// How every report starts.
pub const SIGNATURE: &str = "<!DOCTYPE html><html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"generator\" content=\"fiorpma";

pub fn page(comparison: &Comparison, gate: Option<&Gate>) -> Result<String> {
    let datasets = &comparison.sweeps[..];
    let title = datasets.iter().map(|it| &it.label).join(" vs ");
    let studies = comparison.studies();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="generator" content={ "fiorpma " (env!("CARGO_PKG_VERSION")) };
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " – fiorpma" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    p.aside { "fiorpma: the cost of persistent writes over RDMA" }
                    h1 { (title) }
                    @if let [first, _, ..] = datasets { p.aside { "Ratios are to " b { (first.label) } "." } }
                }
                div.answers {
                    @for dataset in datasets {
                        p.aside { @if comparison.several() { b { (dataset.label) ". " } } (conditions::link_and_workspace(dataset)) " Release: " (releases::summary(dataset)) "." }
                    }
                    @if let Some(gate) = gate { p { b { "Gate." } " " (gate.summary()) } }
                    @for (topic, text) in answers(comparison) { p { b { (topic) "." } " " (text) } }
                }
                (caveats(datasets))
                (headline(comparison))
                nav {
                    @for (number, study) in (1..).zip(&studies) { a href={ "#study-" (number) } { (study.title) } }
                    a href="#conditions" { "Conditions" }
                }
                @for (number, study) in (1..).zip(&studies) { (section(comparison, study, &format!("study-{number}"))?) }
                section #conditions { h2 { "Conditions" } (conditions::table(datasets)) }
                section { h2 { "What the figures mean" } (meanings(datasets.len() > 1)) }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

fn caveats(datasets: &[Dataset]) -> Markup {
    let mut all = IndexMap::<_, Vec<_>>::new();
    for dataset in datasets {
        for caveat in conditions::caveats(dataset) {
            all.entry(caveat).or_default().push(&*dataset.label);
        }
    }
    let hosts = || datasets.iter().map(Dataset::client_hosts);
    let unlike = !hosts().all_equal();
    html! {
        @if unlike || !all.is_empty() {
            ul.caveats role="note" {
                @if unlike {
                    li {
                        b { "Different numbers of client hosts: " (hosts().join(" vs ")) "." }
                        " Threads are counted on each host and figures over all, so the loads differ."
                    }
                }
                @for ((what, so), whose) in all {
                    li { b { @if whose.len() < datasets.len() { (whose.join(", ")) ": " } (what) } " " (so) }
                }
            }
        }
    }
}

fn meanings(comparing: bool) -> Markup {
    html! {
        dl {
            (PreEscaped(include_str!("meanings.html")))
            @if comparing {
                dt { "Ratios" }
                dd {
                    "A sweep's figure over the first sweep's. It is better or worse if its 95% "
                    "interval, from Welch's t-test on the runs, leaves out 1, so about one in twenty "
                    "equal pairs is still marked. It is within noise if that interval lies within 10% "
                    "of 1, and otherwise inconclusive: more repeats would tell. The runs of one sweep "
                    "do not show how a machine differs from one day to the next."
                }
                dt { "Losses beyond chance" }
                dd {
                    "Among many ratios, some are called worse by chance. A loss is beyond chance if "
                    "it remains once the interval is widened for the number of figures, or if all "
                    "points together are worse. Sweeps that do not differ show one at most one time "
                    "in twenty. The gate calls a figure worse only for such a loss."
                }
            }
        }
    }
}
