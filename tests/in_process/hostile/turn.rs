//! A step or a commit together with its wait, as a job with one connection takes them.

use std::{cell::RefCell, time::Duration};

use fiorpma::{
    client::{Done, IoId, IoQueue},
    error::{Error, Result},
    polling::{Clock, Wait},
    server::{Notice, Server},
    storage::Storage,
    transport::{
        Listener,
        poll_set::{PollSet, Waitable},
    },
};

use super::settings;

pub const MOST_QUEUE_PAIRS: u16 = 3;

thread_local! {
    static SET: RefCell<PollSet> = RefCell::new(PollSet::new(MOST_QUEUE_PAIRS.into()));
}

/// Makes this thread's set, so that a test of allocations does not count it.
pub fn prepare() {
    SET.with(|_| ());
}

fn wait(end: &mut (impl Waitable + ?Sized), wait: Wait) -> Result<()> {
    SET.with_borrow_mut(|set| set.wait(end, wait))
}

pub fn commit(client: &mut Box<dyn IoQueue>, clock: &impl Clock) -> Result<()> {
    let next = client.commit(clock.now())?;
    wait(&mut **client, next)
}

pub trait Turn {
    fn turn(&mut self, clock: &impl Clock) -> Result<()>;
}

impl Turn for Box<dyn IoQueue> {
    fn turn(&mut self, clock: &impl Clock) -> Result<()> {
        let next = self.step(clock)?;
        wait(&mut **self, next)
    }
}

impl<L: Listener, M: Storage> Turn for Server<L, M> {
    fn turn(&mut self, clock: &impl Clock) -> Result<()> {
        let (_, next) = self.step(clock)?;
        self.wait(next)
    }
}

pub trait Failures {
    /// The next client's failure. Other notices are passed over.
    fn take_failure(&mut self) -> Option<Error>;
}

impl<L: Listener, M: Storage> Failures for Server<L, M> {
    fn take_failure(&mut self) -> Option<Error> {
        std::iter::from_fn(|| self.take_notice()).find_map(|notice| match notice {
            Notice::Failed(cause) => Some(cause),
            _ => None,
        })
    }
}

/// The I/O that is done next. Whatever a server has said, its parts fit in the time since `start`.
pub fn take_done(client: &mut Box<dyn IoQueue>, start: Duration) -> Option<IoId> {
    let Done { io, trip } = client.take_done()?;
    let parts = trip.link + trip.medium + trip.server_wait;
    assert!(
        Duration::from_nanos(parts) <= settings::tick() - start,
        "{trip:?}"
    );
    Some(io)
}
