//! Hashes passwords, and checks them on a thread where that cannot hold traffic up.
//!
//! One thread of low priority does all the checking, so a flood of logins gets at most one core,
//! and only while nothing else wants that core. Addresses take turns, so an address that floods
//! delays each other address by one check.
//!
//! A password that has passed before is accepted at once, unless many other passwords are being
//! tried against the same hash. In that case every guess must cost a check, right or wrong, or a
//! quick answer would give the right one away.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::{Arc, Weak};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use parking_lot::Mutex;
use ring::hmac;
use tokio::sync::oneshot;

/// How many checks may wait. Further logins are refused.
pub const MAX_WAITING: usize = 4096;
const MAX_WAITING_PER_ADDRESS: usize = 256;
/// With this many unchecked passwords for one hash, a remembered password has to wait too.
const MAX_UNCHECKED_GUESSES: usize = 8;
/// How many passwords that have passed are remembered. At the limit all are forgotten.
const MAX_REMEMBERED: usize = 65_536;
const MAX_MEMORY_KIB: u32 = 256 << 10;
const MAX_PASSES: u32 = 16;
const NICENESS: i32 = 10;

/// An Argon2id hash with a fresh salt, in the PHC form.
pub fn hash(password: &[u8]) -> Result<String, argon2::password_hash::Error> {
    Ok(Argon2::default().hash_password(password)?.to_string())
}

/// Why a `password-hash` in the settings cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidHash {
    #[error("it is not an Argon2 hash; `martlet passwd` makes one")]
    NotArgon2,
    #[error("it asks for more than 256 MiB or 16 passes")]
    TooCostly,
}

/// Refuses text that is not an Argon2 hash, and a hash that would take too much memory or time to
/// check.
pub fn validate(hash: &str) -> Result<(), InvalidHash> {
    let parsed = PasswordHash::new(hash).ok().filter(|parsed| {
        parsed.hash.is_some() && argon2::Algorithm::new(parsed.algorithm.as_str()).is_ok()
    });
    match parsed.and_then(|parsed| argon2::Params::try_from(&parsed).ok()) {
        None => Err(InvalidHash::NotArgon2),
        Some(cost) if cost.m_cost() > MAX_MEMORY_KIB || cost.t_cost() > MAX_PASSES => {
            Err(InvalidHash::TooCostly)
        }
        Some(_) => Ok(()),
    }
}

/// Checks a password on the calling thread, which takes tens of milliseconds.
pub fn matches(hash: &str, password: &[u8]) -> bool {
    Argon2::default().verify_password(password, hash).is_ok()
}

/// An HMAC of a hash and a password together. Its key is random, so it is worthless outside this
/// process.
type Fingerprint = Box<[u8]>;

/// A password that waits to be checked.
struct Job {
    hash: String,
    password: Vec<u8>,
    fingerprint: Fingerprint,
    answer: oneshot::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// The jobs, by the address that they came from.
    waiting: BTreeMap<Option<IpAddr>, VecDeque<Job>>,
    /// The number of jobs in `waiting`.
    count: usize,
    last_served: Option<IpAddr>,
    /// The passwords that have passed.
    passed: HashSet<Fingerprint>,
    /// For each hash, how many passwords wait for a check, or have been turned away since the
    /// thread was last idle.
    unchecked: HashMap<String, usize>,
    /// Whether the thread is running.
    is_working: bool,
    refused: u64,
}

impl State {
    /// Takes a job of the address after the one that was served last.
    fn next_job(&mut self) -> Option<Job> {
        let later = self.waiting.range((Bound::Excluded(self.last_served), Bound::Unbounded));
        self.last_served = *later.chain(&self.waiting).next()?.0;
        let mut jobs = self.waiting.remove(&self.last_served)?;
        let job = jobs.pop_front();
        self.waiting.extend((!jobs.is_empty()).then_some((self.last_served, jobs)));
        self.count -= 1;
        job
    }
}

/// A queue of password checks. It starts its thread when there is work.
pub struct Checker {
    key: hmac::Key,
    state: Arc<Mutex<State>>,
}

impl Default for Checker {
    fn default() -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { key, state: Arc::default() }
    }
}

impl Checker {
    pub fn waiting(&self) -> usize {
        self.state.lock().count
    }

    /// The logins that were turned away because too many waited.
    pub fn refused(&self) -> u64 {
        self.state.lock().refused
    }

    /// Starts a check. The receiver yields whether the password is right, at once if the password
    /// is remembered. It returns `None` if too many checks wait.
    pub fn check(
        &self,
        hash: &str,
        password: &[u8],
        from: Option<IpAddr>,
    ) -> Option<oneshot::Receiver<bool>> {
        let both = [hash.as_bytes(), &[0], password].concat();
        let fingerprint: Fingerprint = hmac::sign(&self.key, &both).as_ref().into();
        let (answer, answered) = oneshot::channel();
        let mut state = self.state.lock();
        let unchecked = state.unchecked.get(hash).copied().unwrap_or(0);
        if unchecked < MAX_UNCHECKED_GUESSES && state.passed.contains(&fingerprint) {
            return answer.send(true).ok().map(|()| answered);
        }
        state.unchecked.insert(hash.into(), unchecked + 1);
        let from_address = state.waiting.get(&from).map_or(0, VecDeque::len);
        if state.count >= MAX_WAITING || from_address >= MAX_WAITING_PER_ADDRESS {
            state.refused += 1;
            return None;
        }
        if !state.is_working {
            let shared = Arc::downgrade(&self.state);
            std::thread::Builder::new().name("passwords".into()).spawn(|| work(shared)).ok()?;
            state.is_working = true;
        }
        let job = Job { hash: hash.into(), password: password.into(), fingerprint, answer };
        state.waiting.entry(from).or_default().push_back(job);
        state.count += 1;
        Some(answered)
    }
}

/// The body of the thread. It ends when no job is left.
fn work(state: Weak<Mutex<State>>) {
    // On Linux this is the calling thread's priority. Elsewhere it would be the whole process's.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(NICENESS);
    }
    while let Some(shared) = state.upgrade() {
        let mut state = shared.lock();
        let Some(job) = state.next_job() else {
            (state.is_working, state.unchecked) = (false, HashMap::new());
            return;
        };
        let has_passed = state.passed.contains(&job.fingerprint);
        drop(state);
        let passes = has_passed || matches(&job.hash, &job.password);
        let mut state = shared.lock();
        state.unchecked.entry(job.hash).and_modify(|count| *count -= 1);
        if passes {
            if state.passed.len() >= MAX_REMEMBERED {
                state.passed.clear();
            }
            state.passed.insert(job.fingerprint);
        }
        drop(state);
        let _ = job.answer.send(passes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_is_bounded_and_does_not_keep_another_waiting() {
        let (checker, hash) = (Checker::default(), hash(b"right").unwrap());
        let address = |last| Some(IpAddr::from([127, 0, 0, last]));
        // The checker believes that its thread is running, so nothing is served until all have
        // asked.
        checker.state.lock().is_working = true;
        let flood = (0..1000).filter_map(|_| checker.check(&hash, b"wrong", address(1)));
        assert_eq!(flood.collect::<Vec<_>>().len(), MAX_WAITING_PER_ADDRESS);
        assert_eq!(checker.refused(), 1000 - MAX_WAITING_PER_ADDRESS as u64);
        let mut good = checker.check(&hash, b"right", address(2)).unwrap();
        let served = [(); 2].map(|()| checker.state.lock().next_job().unwrap().password);
        assert_eq!(served, [b"wrong", b"right"]);
        assert!(good.try_recv().is_err());
    }

    #[test]
    fn a_password_that_has_passed_is_taken_at_once_unless_its_hash_is_being_guessed_at() {
        let (checker, hash) = (Checker::default(), hash(b"right").unwrap());
        let check = |password| checker.check(&hash, password, None).unwrap();
        checker.state.lock().is_working = true;
        let [mut wrong, mut right] = [&b"wrong"[..], b"right"].map(check);
        work(Arc::downgrade(&checker.state));
        assert_eq!(
            [wrong.try_recv(), right.try_recv(), check(b"right").try_recv()],
            [Ok(false), Ok(true), Ok(true)]
        );
        checker.state.lock().is_working = true;
        (0..MAX_UNCHECKED_GUESSES).for_each(|_| drop(check(b"wrong")));
        assert!(check(b"right").try_recv().is_err());
    }
}
