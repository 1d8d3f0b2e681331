//! What a client job and a server job do, in safe code on top of `fio-abi`.
#![forbid(unsafe_code)]

mod client;
mod console;
mod descriptors;
mod end;
mod fit;
mod groups;
mod local;
mod log;
mod pacing;
mod paging;
mod placement;
mod server;
mod server_clock;
mod servers;
mod setup;
mod siblings;
mod storage;
mod tally;
mod workload;

use std::time::SystemTime;

use fio_abi::{EngineOption, Halt, Job, Origin, Plugin};
use platform::{System, rdma::PortReading};
use record::{
    FioLayout,
    options::{OPTIONS, Spec},
};
use rustix::process::Signal;

use self::{end::End, local::LocalJob, siblings::siblings};
use crate::{
    config::{
        ClassicName, Config, LocalConfig, Place, ReportTarget,
        options::{Side, Values},
    },
    error::{Context, Error},
    report::{self, Identity, Outcome, ReportFile},
};

/// A job from its options to its record.
#[derive(Default)]
pub struct Fiorpma {
    started: Option<SystemTime>,
    config: Option<Config>,
    report_file: Option<ReportFile>,
    outcome: Option<Outcome>,
    port: Option<PortReading>,
}

impl Plugin for Fiorpma {
    const NAME: &str = "fiorpma";
    const SETS_ISSUE_TIMES: bool = true;
    type Engine = dyn End;

    fn options() -> Vec<EngineOption> {
        Vec::from(OPTIONS.map(|Spec { name, help, .. }| EngineOption { name, help }))
    }

    fn load() -> Result<(), Halt> {
        console::start_log();
        Ok(siblings::share()?)
    }

    fn foresee(job: &Job) {
        clear_report(job);
    }

    fn start(&mut self, job: &Job) -> Result<Box<dyn End>, Halt> {
        self.started = Some(SystemTime::now());
        clear_report(job);
        if job.option(c"thread").get() == 0 {
            // An orphan would hold its port and its peer for ever, with nobody to stop it.
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
                .context("cannot tie the job to fio")?;
        }
        let place = place(job);
        let look_up = |name: &str| job.engine_option(name);
        let values = Values(&look_up);
        if let Some(local) = LocalConfig::parse(values)?.filter(|_| place.classic_name.is_none()) {
            console::configure(local.announce, None);
            local.notes.iter().for_each(|note| console::note(job, note));
            join_group(job, None);
            return Ok(Box::new(LocalJob::new(job, local)?));
        }
        let config = self.config.insert(Config::parse(values, place)?);
        console::configure(config.announce, config.report.as_ref());
        config
            .notes
            .iter()
            .for_each(|note| console::note(job, note));
        join_group(job, Some(config.side()));
        if let Some(ReportTarget::File(path)) = &config.report {
            self.report_file = Some(ReportFile::claim(path, siblings().loaded)?);
        }
        let end = setup::end(job, config)?;
        // Read here and in `conclude`, outside the time that fio measures, and only for a record.
        let device = end.device().filter(|_| config.report.is_some());
        let port = device.and_then(|device| device.name.as_deref().zip(device.port));
        self.port = port.map(|(name, port)| {
            let system = System::real();
            PortReading::take(&system, name, port, system.interfaces_of(name, port))
        });
        Ok(end)
    }

    fn could_not_start(&mut self) {
        siblings().announce_failure(self.config.as_ref().map(Config::side));
    }

    fn retire(&mut self, end: &Self::Engine) {
        self.outcome = end.outcome();
    }

    fn conclude(&mut self, job: &Job, error: Option<&fio_abi::Error>) -> Result<(), Halt> {
        if self.started.is_none() {
            // It was refused before it could start.
            clear_report(job);
        }
        let Some(config) = self
            .config
            .as_ref()
            .filter(|config| config.report.is_some())
        else {
            return Ok(());
        };
        let identity = Identity {
            name: job.option(c"name").text().unwrap_or_default(),
            clone: job.clone_number().unwrap_or(0),
            fio_version: job.fio_version().into(),
            fio_layout: describe(job.layout_origin()),
            cpus: siblings().cpus,
            started: self.started.unwrap_or(siblings().loaded),
        };
        let error = error.map(|error| &*error.message);
        let (outcome, port) = (self.outcome.as_ref(), self.port.as_ref());
        let record = report::record(&identity, config, outcome, port, error);
        match self.report_file.take() {
            Some(file) => file.write(&record)?,
            None if config.report == Some(ReportTarget::Log) => {
                fio_abi::log_error(&report::log_line(&record));
            }
            None => {}
        }
        Ok(())
    }
}

fn place(job: &Job) -> Place {
    Place {
        classic_name: ClassicName::of(job.engine_name()),
        clone: job.clone_number(),
        job: job.number(),
    }
}

/// An earlier run's record must not pass for this job's, however this one ends.
fn clear_report(job: &Job) {
    // The job's other options are left out, since they may be refused.
    let look_up = |name: &str| match name {
        "report_file" => job.engine_option(name),
        "role" => Some("server".into()),
        "transport" => Some("shm".into()),
        _ => None,
    };
    let place = Place {
        classic_name: None,
        ..place(job)
    };
    let report = Config::parse(Values(&look_up), place).map(|config| config.report);
    if let Ok(Some(ReportTarget::File(path))) = report {
        ReportFile::clear(&path, siblings().loaded);
    }
}

fn join_group(job: &Job, side: Option<Side>) {
    let is_set = |name| job.option(name).get() != 0;
    let starts_group = is_set(c"new_group") || is_set(c"stonewall");
    let counted = side.filter(|_| is_set(c"stats"));
    if (siblings().groups).join(job.number() as usize, starts_group, counted) {
        console::note(
            job,
            "a server and a client are in one group, so fio's summary and group_reporting add the \
             bytes that the server flushes to those that the client writes; list the servers \
             first, and give the first client new_group",
        );
    }
}

fn describe(origin: &Origin) -> FioLayout {
    match origin {
        Origin::Dwarf(path) => FioLayout::Dwarf {
            path: path.to_string_lossy().into(),
        },
        Origin::File(path) => FioLayout::File {
            path: path.to_string_lossy().into(),
        },
        Origin::Table => FioLayout::Table,
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        if error.is_stop() {
            return Self::Stopped;
        }
        let (errno, message) = (error.errno, error.to_string());
        Self::Failed(fio_abi::Error { errno, message })
    }
}
