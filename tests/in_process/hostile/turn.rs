//! A step or a commit together with its wait, as a job with one connection takes them.

use std::{cell::RefCell, slice};

use fiorpma::{
    client::IoQueue,
    error::Result,
    polling::{Clock, Wait},
    server::Server,
    transport::{
        Listener,
        poll_set::{PollSet, Waitable},
    },
    workspace::Storage,
};

thread_local! {
    static SET: RefCell<PollSet> = RefCell::new(PollSet::new(1));
}

/// Makes this thread's set, so that a test of allocations does not count it.
pub fn prepare() {
    SET.with(|_| ());
}

fn wait(end: &mut impl Waitable, wait: Wait) -> Result<()> {
    SET.with_borrow_mut(|set| set.wait(slice::from_mut(end), wait))
}

pub fn commit(client: &mut Box<dyn IoQueue>, clock: &impl Clock) -> Result<()> {
    let next = client.commit(clock.now())?;
    wait(client, next)
}

pub trait Turn {
    fn turn(&mut self, clock: &impl Clock) -> Result<()>;
}

impl Turn for Box<dyn IoQueue> {
    fn turn(&mut self, clock: &impl Clock) -> Result<()> {
        let next = self.step(clock)?;
        wait(self, next)
    }
}

impl<L: Listener, M: Storage> Turn for Server<L, M> {
    fn turn(&mut self, clock: &impl Clock) -> Result<()> {
        let (_, next) = self.step(clock)?;
        wait(self, next)
    }
}
