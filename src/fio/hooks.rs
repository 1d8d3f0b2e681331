//! The functions that fio calls, in the order of a job's life. No panic gets past them.
//!
//! fio calls each with the job's `td`, from the job's own thread, and one at a time. That, with the
//! layout that `init` has confirmed, is the safety contract of every function here.

use std::{
    ffi::{c_int, c_uint},
    panic::{self, AssertUnwindSafe},
    ptr,
};

use super::{
    engine::{Engine, Queued, Run},
    host,
    io::{Direction, File, Io},
    job::{Job, layout_mismatch},
    workload,
};
use crate::error::{Result, ensure, failure};

// enum fio_q_status
const COMPLETED: c_int = 0;
const QUEUED: c_int = 1;
const BUSY: c_int = 2;

#[inline]
fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(failure!(
            ENOTRECOVERABLE,
            "a bug in fiorpma, described above; please report it"
        ))
    })
}

/// A job with its state.
struct Call<'a> {
    job: Job,
    run: &'a mut Run,
}

impl Call<'_> {
    /// # Safety
    /// `init` must have stored the job's state.
    #[inline]
    unsafe fn of(td: *mut u8) -> Self {
        // SAFETY: the caller and this module's contract vouch for both.
        unsafe {
            let job = Job::confirmed(td);
            Self {
                job,
                run: &mut *job.engine_data(),
            }
        }
    }

    /// On an error or a panic, fails and finishes the job.
    #[inline]
    fn attempt<T>(&mut self, work: impl FnOnce(Job, &mut Run) -> Result<T>) -> Option<T> {
        caught(|| work(self.job, self.run))
            .map_err(|error| self.abort(error))
            .ok()
    }

    #[cold]
    fn abort(&mut self, error: crate::error::Error) {
        let (job, run) = (self.job, &mut *self.run);
        // A second panic has been printed, and leaves nothing more to try.
        _ = caught(|| {
            run.fail(job, error);
            run.finish(job)
                .inspect_err(|later| log::info!("while giving up: {later}"))
        });
    }

    /// `None` if the job has failed, now or before.
    #[inline]
    fn engine<T>(&mut self, work: impl FnOnce(Job, &mut dyn Engine) -> Result<T>) -> Option<T> {
        self.attempt(|job, run| run.engine().map(|engine| work(job, engine)).transpose())?
    }
}

/// For the two calls that can come first.
unsafe fn confirm(td: *mut u8) -> std::result::Result<Job, c_int> {
    // SAFETY: see the module's contract.
    caught(|| unsafe { Job::confirm(td) }).map_err(|error| {
        host::log_error(&format!("fiorpma: error: {error}"));
        error.errno
    })
}

/// Called in fio's main process before `init`, and again in the job.
pub unsafe extern "C" fn get_file_size(td: *mut u8, file: *mut u8) -> c_int {
    // SAFETY: see the module's contract; `file` is one of the job's.
    unsafe {
        let job = match confirm(td) {
            Ok(job) => job,
            Err(errno) => return errno,
        };
        if job.engine_data::<Run>().is_null() {
            let postponed = caught(|| {
                File::confirm(job, file).map(|file| workload::postpone_sizing(job, file))
            });
            return postponed
                .map_err(|error| host::log_error(&format!("fiorpma: error: {error}")))
                .is_err()
                .into();
        }
        let sized = Call::of(td).engine(|job, engine| {
            let file = File::confirm(job, file)?;
            engine.capacity(job, file).map(|bytes| file.set_size(bytes))
        });
        sized.is_none().into()
    }
}

pub unsafe extern "C" fn init(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract. The state is stored before it is used.
    let mut call = unsafe {
        match confirm(td) {
            Ok(job) => job.set_engine_data(Box::into_raw(Box::<Run>::default())),
            Err(errno) => return errno,
        }
        Call::of(td)
    };
    call.attempt(|job, run| run.start(job));
    // Not the errno: fio would advise a lower iodepth. It finds the job stopped and failed instead.
    0
}

pub unsafe extern "C" fn io_u_init(td: *mut u8, io_u: *mut u8) -> c_int {
    // SAFETY: see the module's contract. The unit is kept for writing only if its index is right.
    let (mut call, io) = unsafe { (Call::of(td), Io::new(Job::confirmed(td), io_u)) };
    let kept = call.attempt(|_, run| {
        if io.index() as usize != run.units.len() {
            return Err(layout_mismatch("io_u.index"));
        }
        run.units.push(io);
        Ok(())
    });
    kept.is_none().into()
}

pub unsafe extern "C" fn post_init(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let mut call = unsafe { Call::of(td) };
    let units = std::mem::take(&mut call.run.units);
    let ready = call.engine(|job, engine| {
        // fio carries on after it has failed to allocate them.
        ensure!(
            !job.has_error(),
            ENOMEM,
            "fio could not allocate its buffers (iodepth x bs); lower either, or check iomem"
        );
        let is_inside = |io: &Io| {
            job.buffers()
                .and_then(|buffers| buffers.offset_of(io.buffer(), 1))
                .is_some()
        };
        if !units.iter().all(is_inside) {
            return Err(layout_mismatch("io_u.buf or orig_buffer"));
        }
        engine.take_units(job, &units)
    });
    ready.is_none().into()
}

/// Called again for each of `loops`, and to verify.
pub unsafe extern "C" fn open_file(td: *mut u8, file: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let mut call = unsafe { Call::of(td) };
    if !call.run.is_open {
        // SAFETY: `file` is one of the job's.
        call.run.is_open = call
            .engine(|job, engine| engine.open(job, unsafe { File::confirm(job, file) }?))
            .is_some();
    }
    (!call.run.is_open).into()
}

pub unsafe extern "C" fn prep(td: *mut u8, io_u: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let (mut call, io) = unsafe { (Call::of(td), Io::new(Job::confirmed(td), io_u)) };
    if call.engine(|job, engine| Ok(engine.prepare(job, io))) == Some(false) {
        call.job.stop();
        return 1;
    }
    0
}

pub unsafe extern "C" fn queue(td: *mut u8, io_u: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let (mut call, io) = unsafe { (Call::of(td), Io::new(Job::confirmed(td), io_u)) };
    match call.engine(|job, engine| engine.queue(job, io)) {
        Some(Queued::Taken) => QUEUED,
        Some(Queued::Done) => COMPLETED,
        // fio would offer a last sync again for ever.
        None if io.direction() == Direction::Sync => {
            io.fail(call.run.errno().max(1));
            COMPLETED
        }
        // A failed job is stopping, so fio will neither offer the unit again nor count it.
        Some(Queued::Later) | None => BUSY,
    }
}

pub unsafe extern "C" fn commit(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    unsafe { Call::of(td) }.engine(|job, engine| engine.commit(job));
    // A failure comes back with the units: fio can loop for ever on units that it never gets back.
    0
}

pub unsafe extern "C" fn getevents(
    td: *mut u8,
    least: c_uint,
    most: c_uint,
    _: *const libc::timespec,
) -> c_int {
    // SAFETY: see the module's contract. fio calls `commit` from within the first.
    let mut call = unsafe {
        if least > 0 {
            Job::confirmed(td).settle_commits();
        }
        Call::of(td)
    };
    // Under `latency_target`, fio may ask again before it has taken what it was promised.
    let promised = call.run.promised;
    let wanted = promised + least as usize..=promised + most as usize;
    let done = call.engine(|job, engine| engine.reap(job, wanted.clone()));
    call.run.promised = done.unwrap_or_else(|| call.run.leftovers().min(*wanted.end()));
    (call.run.promised - promised) as c_int
}

/// Called once for each unit that `getevents` has counted, in order.
pub unsafe extern "C" fn event(td: *mut u8, _: c_int) -> *mut u8 {
    // SAFETY: see the module's contract.
    let done = unsafe { Call::of(td) }.attempt(|_, run| Ok(run.take_done()));
    done.flatten().map_or(ptr::null_mut(), Io::raw)
}

/// `unlink=1` must not remove the file that holds a workspace.
pub extern "C" fn unlink_file(_: *mut u8, _: *mut u8) -> c_int {
    0
}

/// fio frees its buffers between this call and `cleanup`, so the card has to let go of them here.
pub unsafe extern "C" fn io_u_free(td: *mut u8, _: *mut u8) {
    // SAFETY: see the module's contract.
    unsafe { Call::of(td) }.attempt(|job, run| run.finish(job));
}

/// Called even if `init` has failed, or was never reached.
pub unsafe extern "C" fn cleanup(td: *mut u8) {
    // SAFETY: see the module's contract. The state is the box that `init` stored, freed once.
    unsafe {
        let Some(job) = caught(|| Job::confirm(td))
            .ok()
            .filter(|job| !job.engine_data::<Run>().is_null())
        else {
            return;
        };
        let mut call = Call::of(td);
        call.attempt(|job, run| run.finish(job));
        call.attempt(|job, run| run.conclude(job));
        let run = Box::from_raw(job.engine_data::<Run>());
        job.set_engine_data(ptr::null_mut::<Run>());
        _ = caught(|| {
            drop(run);
            Ok(())
        });
    }
}
