//! Short reads that show what the hosts can do. They write nothing to a workspace.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use anyhow::Result;

use super::request::Sweep;
use crate::{
    plan::{Method, Plan, Point, Wait},
    results::{Exception, Site},
    units::Size,
};

/// What only a trial can show that the cards, kernels, libraries and programs have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Need {
    Method(Method),
    /// Logs, replicas and arrivals, which came to the plugin together.
    NewerClient,
}

impl Need {
    fn of(point: &Point) -> impl Iterator<Item = Self> {
        let is_rare = !matches!(point.method, Method::Gpspm | Method::Apm);
        let is_newer = point.append_log || point.replicas > 1 || point.is_open_loop();
        let method = is_rare.then_some(Self::Method(point.method));
        method
            .into_iter()
            .chain(is_newer.then_some(Self::NewerClient))
    }

    fn words(self) -> &'static str {
        match self {
            Self::Method(Method::Local) => {
                "a local baseline needs this release's plugin on the target"
            }
            Self::Method(Method::Perftest) => {
                "perftest must be installed on this host and the target"
            }
            Self::Method(_) => "FLUSH needs a card and a plugin that have it on every host",
            Self::NewerClient => {
                "logs, replicas and arrivals need this release's plugin on the clients"
            }
        }
    }
}

impl Sweep<'_> {
    /// What becomes of each point that does not run as planned, by its id.
    pub fn exceptions(&self, site: &Site) -> Result<BTreeMap<String, Exception>> {
        let (mut exceptions, mut lacks) = (BTreeMap::new(), HashMap::new());
        for point in self.plan.points() {
            let mut exception = self.exception(&point, site);
            for need in Need::of(&point) {
                if let Some(Exception::Impossible(_)) = exception {
                    break;
                }
                if let Entry::Vacant(untried) = lacks.entry(need) {
                    untried.insert(self.try_out(need, site)?);
                }
                exception = lacks[&need]
                    .clone()
                    .map(Exception::Impossible)
                    .or(exception);
            }
            exceptions.extend(exception.map(|exception| (point.id(0), exception)));
        }
        Ok(exceptions)
    }

    /// Returns why a read from every target failed, and on which host.
    pub fn try_a_read(&self, site: &Site) -> Result<Option<String>> {
        self.trial(self.plain_read(), site)
    }

    fn try_out(&self, need: Need, site: &Site) -> Result<Option<String>> {
        let read = self.plain_read();
        let point = match need {
            Need::Method(method) => read.baseline(method).unwrap_or(Point { method, ..read }),
            Need::NewerClient => Point {
                arrival_rate: 1000,
                ..read
            },
        };
        let error = self.trial(point, site)?;
        Ok(error.map(|error| format!("{}, and a trial failed on {error}", need.words())))
    }

    fn plain_read(&self) -> Point {
        Point {
            wait: Wait::Blocking,
            block_size: Size(self.plan.size.0.min(4096)),
            read_percent: 100,
            replicas: self.targets() as u32,
            ..Point::default()
        }
    }

    fn trial(&self, point: Point, site: &Site) -> Result<Option<String>> {
        let trial = Sweep {
            options: self.options,
            setup: self.setup.clone(),
            plan: Plan {
                runtime_ms: self.plan.runtime_ms.min(200),
                ramp_time_ms: 0,
                ..self.plan.clone()
            },
        };
        Ok(trial.run_once(&point, site)?.0.error)
    }
}
