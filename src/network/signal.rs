//! Wakers that only note what needs attention, since the broker calls them with its locks held.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use super::receiver::InboundLane;
use crate::store::QueueId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    News,
    Sender(QueueId),
    Receiver(InboundLane),
}

#[derive(Default)]
pub struct Signals {
    state: Mutex<(BTreeSet<Signal>, Option<Waker>)>,
}

struct Raiser(Arc<Signals>, Signal);

impl Wake for Raiser {
    fn wake(self: Arc<Self>) {
        let mut state = self.0.state.lock();
        state.0.insert(self.1.clone());
        let waker = state.1.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Signals {
    pub fn waker(self: &Arc<Self>, signal: Signal) -> Waker {
        Arc::new(Raiser(self.clone(), signal)).into()
    }

    pub fn take(&self, waker: &Waker) -> BTreeSet<Signal> {
        let mut state = self.state.lock();
        state.1 = Some(waker.clone());
        std::mem::take(&mut state.0)
    }

    /// Whether it had been raised.
    pub fn remove(&self, signal: &Signal) -> bool {
        self.state.lock().0.remove(signal)
    }
}
