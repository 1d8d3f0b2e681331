//! The report as one HTML file. maud escapes all text but our own files and the charts.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    answers::answers, behind, closer_look, comparison::Comparison, conditions, dataset::Dataset,
    headline::headline, left_out, methods, releases, section::section, verdicts::Verdicts,
};

/// How every report starts.
pub const SIGNATURE: &str = "<!DOCTYPE html><html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"generator\" content=\"fiorpma";

pub fn page(comparison: &Comparison, verdicts: &Verdicts) -> Result<String> {
    let datasets = &comparison.sweeps[..];
    let title = datasets.iter().map(|it| &it.label).join(" vs ");
    let (undrawn, studies): (Vec<_>, Vec<_>) = (comparison.studies().into_iter())
        .partition(|it| left_out::is_wholly_left_out(comparison, it));
    let left_out = left_out::section(comparison, &undrawn);
    let (behind, terms) = (behind::groups(comparison), methods::of_measured(comparison));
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
                    @if let [first, _, ..] = datasets { p.aside { "Each figure is compared with that of " b { (first.label) } "." } }
                }
                div.answers {
                    @for dataset in datasets {
                        p.aside { @if comparison.several() { b { (dataset.label) ". " } } (conditions::link_and_workspace(dataset)) " Release: " (releases::summary(dataset)) "." }
                    }
                    @if !terms.is_empty() { (methods::paragraph(&[&terms[..], &[methods::PERCENTILES]].concat())) }
                    @for (topic, text) in verdicts.summaries() { p { b { (topic) "." } " " (text) } }
                    @for (topic, text) in answers(comparison) { p { b { (topic) "." } " " (text) } }
                }
                (caveats(datasets))
                (headline(comparison))
                nav {
                    @if left_out.is_some() { a href="#left-out" { (left_out::TITLE) } }
                    @if !behind.is_empty() { a href="#behind" { (closer_look::TITLE) } }
                    @for (number, study) in (1..).zip(&studies) { a href={ "#study-" (number) } { (study.title) } }
                    a href="#conditions" { "Conditions" }
                }
                @if let Some(left_out) = left_out { (left_out) }
                @if !behind.is_empty() { (closer_look::section(comparison, &behind)?) }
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
                        " Each host runs the same threads, so the sweep with more hosts put more load on its server."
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
                dt { "Better, worse, within noise and inconclusive" }
                dd {
                    "A figure is better or worse than the first sweep's if the runs show a difference "
                    "with 95% confidence, by Welch's t-test, so about one in twenty equal pairs is still "
                    "marked. It is within noise if they show that any difference is under 10%. Otherwise "
                    "it is inconclusive, and more repeats would tell. The runs of one sweep do not show "
                    "how a machine differs from one day to the next."
                }
                dt { "Losses beyond chance" }
                dd {
                    "Among many figures, some are called worse by chance. A loss is beyond chance if "
                    "it still stands once their number is allowed for, or if all points together are "
                    "worse. Sweeps that do not differ show such a loss at most one time in twenty. "
                    "Only such a loss fails --fail-if-worse."
                }
            }
        }
    }
}
