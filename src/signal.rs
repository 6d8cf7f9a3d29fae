//! Wakers that only note which part of a state machine needs attention. The broker calls them with
//! its locks held, so the work itself waits until the state machine is next run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

/// The signals that have been raised and not yet handled.
pub struct Signals<S> {
    state: Mutex<State<S>>,
}

struct State<S> {
    raised: BTreeSet<S>,
    /// Wakes the task that handles the signals.
    waker: Option<Waker>,
}

/// A waker that raises one signal.
struct SignalWaker<S> {
    signals: Arc<Signals<S>>,
    signal: S,
}

impl<S: Ord + Clone + Send + Sync + 'static> Wake for SignalWaker<S> {
    fn wake(self: Arc<Self>) {
        self.signals.raise(self.signal.clone());
    }
}

impl<S> Default for Signals<S> {
    fn default() -> Self {
        Self { state: Mutex::new(State { raised: BTreeSet::new(), waker: None }) }
    }
}

impl<S: Ord + Clone + Send + Sync + 'static> Signals<S> {
    pub fn raise(&self, signal: S) {
        let mut state = self.state.lock();
        state.raised.insert(signal);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    /// Returns a waker that raises `signal`.
    pub fn waker(self: &Arc<Self>, signal: S) -> Waker {
        Arc::new(SignalWaker { signals: self.clone(), signal }).into()
    }

    /// Takes all raised signals. `waker` is woken when the next is raised.
    pub fn take(&self, waker: &Waker) -> BTreeSet<S> {
        let mut state = self.state.lock();
        state.waker = Some(waker.clone());
        std::mem::take(&mut state.raised)
    }

    /// Takes one signal, and returns whether it had been raised.
    pub fn remove(&self, signal: &S) -> bool {
        self.state.lock().raised.remove(signal)
    }
}
