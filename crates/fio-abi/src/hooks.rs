//! The functions that fio calls, in the order of a job's life.
//!
//! fio calls each with the job's `td` and with its own units and files, from the job's thread and
//! one at a time. That, with the layout that `init` has confirmed, is the safety contract of every
//! function here.

use std::{
    ffi::{c_int, c_uint},
    ptr,
};

use crate::{
    driver::{self, Driver, Status, caught},
    engine::{Plugin, Prepared},
    engine_options::{self, Block},
    error::{Error, Halt},
    host::{self, HOST, Host, host},
    io::{File, IoId},
    job::{Job, TRIAL_FAILURE},
    layout::ThreadData,
    ops::Ops,
    raw::Struct,
};

/// Fills the tables for the fio that is loading the library, or leaves them empty, which makes fio
/// refuse the engine. In any other program, and on a second call, it does nothing.
pub fn load<P: Plugin>(engines: &'static [&'static Ops]) {
    if let Some(version) = host::version().filter(|_| HOST.get().is_none()) {
        logged::<P, _>(|| {
            HOST.get_or_try_init(|| {
                let host = Host::resolve(version, P::NAME, engines, P::options())?;
                // SAFETY: it only gives back free memory, of which reading DWARF leaves megabytes.
                unsafe { libc::malloc_trim(0) };
                if let Err(Halt::Failed(error)) = P::load() {
                    return Err(error);
                }
                fill::<P>(&host);
                Ok(host)
            })
        });
    }
}

fn fill<P: Plugin>(host: &Host) {
    let layout = &host.layout;
    // One table for all names, so that fio carries options from [global] into any of them.
    let options = engine_options::table(layout, P::NAME, &host.options);
    let hooks = [
        (&layout.ops_get_file_size, get_file_size::<P> as *const ()),
        (&layout.ops_init, init::<P> as _),
        (&layout.ops_io_u_init, io_u_init::<P> as _),
        (&layout.ops_post_init, post_init::<P> as _),
        (&layout.ops_open_file, open_file::<P> as _),
        (&layout.ops_prep, prep::<P> as _),
        (&layout.ops_queue, queue::<P> as _),
        (&layout.ops_commit, commit::<P> as _),
        (&layout.ops_getevents, getevents::<P> as _),
        (&layout.ops_event, event::<P> as _),
        (&layout.ops_unlink_file, unlink_file as _),
        (&layout.ops_io_u_free, io_u_free::<P> as _),
        (&layout.ops_cleanup, cleanup::<P> as _),
    ];
    // fio is to create, grow and watch no file.
    let flags = layout.flag_diskless | layout.flag_no_extend | layout.flag_no_disk_util;
    let flags = flags | driver::issue_time_flag::<P>(layout).unwrap_or(0);
    for ops in host.engines {
        let table = ops.table();
        table.set(&layout.ops_name, ops.name.as_ptr());
        table.set(&layout.ops_version, layout.interface_version);
        table.set(&layout.ops_flags, flags);
        table.set(
            &layout.ops_options_size,
            Block::size_with(host.options.len()) as u32,
        );
        table.set(&layout.ops_options, options);
        for (field, hook) in hooks {
            table.set(field, hook);
        }
    }
}

/// For errors that come before there is a job to fail.
fn logged<P: Plugin, T>(work: impl FnOnce() -> Result<T, Error>) -> Option<T> {
    let log = |error: Error| host::log_error(&format!("{}: error: {}", P::NAME, error.message));
    caught::<P, _>(work)
        .and_then(|outcome| outcome)
        .map_err(log)
        .ok()
}

unsafe fn confirm<P: Plugin>(td: *mut u8) -> Result<Job, Error> {
    // SAFETY: see the module's contract. `confirm` only peeks until it is sure.
    Job::confirm(unsafe { Struct::new(td) }, P::NAME)
}

/// Null before `init`.
unsafe fn driver<P: Plugin>(td: *mut u8) -> *mut Driver<P> {
    // SAFETY: see the module's contract.
    let block = unsafe {
        let job = Struct::<ThreadData>::new(td);
        Struct::<Block>::new(job.get(&host().layout.job_engine_options))
    };
    block.get(&Block::driver()).cast()
}

unsafe fn id_of(io_u: *mut u8) -> IoId {
    // SAFETY: see the module's contract. `io_u_init` has confirmed this field.
    unsafe { Struct::new(io_u) }.get(&host().layout.io_index)
}

fn status(success: Option<()>) -> c_int {
    success.is_none().into()
}

/// Called in fio's main process before `init`, and again in the job.
unsafe extern "C" fn get_file_size<P: Plugin>(td: *mut u8, file: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let size = || unsafe {
        let (job, file) = (confirm::<P>(td)?, Struct::new(file));
        Ok(match driver::<P>(td).as_mut() {
            Some(driver) => driver.size(file),
            None => {
                P::foresee(&job);
                driver::postpone_sizing(&job, &File::confirm(file, job.host)?);
                Some(())
            }
        })
    };
    status(logged::<P, _>(size).flatten())
}

/// A job that fails to start still returns 0, since fio would advise a lower iodepth. It finds the
/// job stopped and failed instead.
unsafe extern "C" fn init<P: Plugin>(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let start = || unsafe {
        let job = confirm::<P>(td)?;
        job.confirm_error_fields()?;
        let block = Struct::<Block>::new(job.block.start());
        let driver = Box::into_raw(Box::new(Driver::<P>::start(job)));
        block.set(&Block::driver(), driver.cast());
        Ok(0)
    };
    logged::<P, _>(start).unwrap_or(libc::ENOTSUP)
}

unsafe extern "C" fn io_u_init<P: Plugin>(td: *mut u8, io_u: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    status(unsafe { (*driver::<P>(td)).add_unit(Struct::new(io_u)) })
}

unsafe extern "C" fn post_init<P: Plugin>(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    status(unsafe { (*driver::<P>(td)).attach() })
}

unsafe extern "C" fn open_file<P: Plugin>(td: *mut u8, file: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    status(unsafe { (*driver::<P>(td)).open(Struct::new(file)) })
}

unsafe extern "C" fn prep<P: Plugin>(td: *mut u8, io_u: *mut u8) -> c_int {
    // SAFETY: see the module's contract. fio itself reaps at this point, when it keeps to a rate.
    // The driver is not borrowed meanwhile.
    unsafe {
        loop {
            let done = match (*driver::<P>(td)).prepare(id_of(io_u)) {
                Prepared::Ready => return 0,
                Prepared::End => return 1,
                Prepared::AfterReaping(done) => done,
            };
            if (host().io_u_queued_complete)(td, done as c_int) < 0 {
                return 1;
            }
            (*driver::<P>(td)).regrow_logs();
        }
    }
}

unsafe extern "C" fn queue<P: Plugin>(td: *mut u8, io_u: *mut u8) -> Status {
    // SAFETY: see the module's contract.
    unsafe { (*driver::<P>(td)).queue(id_of(io_u)) }
}

/// A failure comes back with the units. Only [`Job::confirm_error_fields`] calls without a driver.
unsafe extern "C" fn commit<P: Plugin>(td: *mut u8) -> c_int {
    // SAFETY: see the module's contract.
    let driver = unsafe { driver::<P>(td).as_mut() };
    driver.map(Driver::commit).map_or(TRIAL_FAILURE, |()| 0)
}

unsafe extern "C" fn getevents<P: Plugin>(
    td: *mut u8,
    least: c_uint,
    most: c_uint,
    _: *const libc::timespec,
) -> c_int {
    // SAFETY: see the module's contract. The driver is not borrowed while fio calls `commit`.
    unsafe {
        // Before a wait fio commits and forgets to count that, and may later wait for ever for
        // I/Os that it has got back.
        if least > 0 {
            (host().td_io_commit)(td);
        }
        (*driver::<P>(td)).reap(least as usize, most as usize) as c_int
    }
}

/// Called once for each unit that `getevents` has counted, in order.
unsafe extern "C" fn event<P: Plugin>(td: *mut u8, _: c_int) -> *mut u8 {
    // SAFETY: see the module's contract.
    unsafe { (*driver::<P>(td)).take_done() }.unwrap_or(ptr::null_mut())
}

/// `unlink=1` must not remove a file that fio has not created.
extern "C" fn unlink_file(_: *mut u8, _: *mut u8) -> c_int {
    0
}

/// fio frees its buffers between this call and `cleanup`.
unsafe extern "C" fn io_u_free<P: Plugin>(td: *mut u8, _: *mut u8) {
    // SAFETY: see the module's contract.
    unsafe { (*driver::<P>(td)).detach() }
}

/// Called even if `init` has failed, or was never reached.
unsafe extern "C" fn cleanup<P: Plugin>(td: *mut u8) {
    // SAFETY: see the module's contract. The driver is the box that `init` stored, freed once.
    _ = caught::<P, _>(|| unsafe {
        if let Some(job) = confirm::<P>(td).ok().filter(|_| !driver::<P>(td).is_null()) {
            let mut driver = Box::from_raw(driver::<P>(td));
            job.block.set(&Block::driver(), ptr::null_mut());
            driver.conclude();
        }
    });
}
