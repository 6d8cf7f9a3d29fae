//! Wakers that only note which part of the network needs attention. The broker calls them with its
//! locks held, so the work itself waits for [`super::Network::run`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use super::ids::InboundLane;
use crate::store::QueueId;

/// A reason to run the network.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// The broker has new lanes, interest, topics, retained values or settings.
    BrokerEvents,
    /// An outgoing lane has messages.
    Sender(QueueId),
    /// An incoming lane may publish again, or one of its tickets is committed.
    Receiver(InboundLane),
}

/// The signals that have been raised and not yet handled.
#[derive(Default)]
pub struct Signals {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    raised: BTreeSet<Signal>,
    /// Wakes the task that runs the network.
    waker: Option<Waker>,
}

/// A waker that raises one signal.
struct SignalWaker {
    signals: Arc<Signals>,
    signal: Signal,
}

impl Wake for SignalWaker {
    fn wake(self: Arc<Self>) {
        let mut state = self.signals.state.lock();
        state.raised.insert(self.signal.clone());
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Signals {
    /// Returns a waker that raises `signal`.
    pub fn waker(self: &Arc<Self>, signal: Signal) -> Waker {
        Arc::new(SignalWaker { signals: self.clone(), signal }).into()
    }

    /// Takes all raised signals. `waker` is woken when the next is raised.
    pub fn take(&self, waker: &Waker) -> BTreeSet<Signal> {
        let mut state = self.state.lock();
        state.waker = Some(waker.clone());
        std::mem::take(&mut state.raised)
    }

    /// Takes one signal, and returns whether it had been raised.
    pub fn remove(&self, signal: &Signal) -> bool {
        self.state.lock().raised.remove(signal)
    }
}
