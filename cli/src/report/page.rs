//! The report as one HTML file. maud escapes all text but our own files and the charts.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{conditions, dataset::Dataset, headline::headline, section::Section};
use crate::distinct;

/// How every report starts.
pub const SIGNATURE: &str = "<!DOCTYPE html><html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"generator\" content=\"fiorpma";

pub fn page(datasets: &[Dataset]) -> Result<String> {
    let title = Vec::from_iter(datasets.iter().map(|dataset| dataset.label.as_str())).join(" vs ");
    let sections = Section::all(datasets);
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
                (caveats(datasets))
                (headline(datasets))
                nav {
                    @for (number, section) in (1..).zip(&sections) { a href={ "#study-" (number) } { (section.study.title) } }
                    a href="#conditions" { "Conditions" }
                }
                @for (number, section) in (1..).zip(&sections) { (section.html(&format!("study-{number}"))?) }
                section #conditions { h2 { "Conditions" } (conditions::table(datasets)) }
                section { h2 { "What the figures mean" } (meanings(datasets.len() > 1)) }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

fn caveats(datasets: &[Dataset]) -> Markup {
    let each: Vec<_> = datasets.iter().map(conditions::caveats).collect();
    let all = distinct(each.iter().flatten());
    let hosts = Vec::from_iter(datasets.iter().map(|it| it.client_hosts().to_string()));
    let unlike = distinct(&hosts).len() > 1;
    // Named only if the caveat is not true of all.
    let whose = |caveat| {
        let concerned = datasets
            .iter()
            .zip(&each)
            .filter(|(_, its)| its.contains(caveat));
        let labels = Vec::from_iter(concerned.map(|(dataset, _)| dataset.label.as_str()));
        (labels.len() < datasets.len()).then(|| labels.join(", "))
    };
    html! {
        @if unlike || !all.is_empty() {
            ul.caveats role="note" {
                @if unlike {
                    li {
                        b { "Different numbers of client hosts: " (hosts.join(" vs ")) "." }
                        " Threads are counted on each host and figures over all, so the loads differ."
                    }
                }
                @for caveat @ (what, so) in all {
                    li { b { @if let Some(whose) = whose(caveat) { (whose) ": " } (what) } " " (so) }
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
                    "A sweep's figure over the first sweep's. It is within noise unless Welch's "
                    "t-test on the runs tells them apart at 95%, so about one in twenty equal "
                    "pairs is still marked better or worse. With only two runs a side, even a "
                    "large difference can pass for noise. The runs of one sweep do not show how "
                    "a machine differs from one day to the next."
                }
            }
        }
    }
}
