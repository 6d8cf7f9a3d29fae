//! Running many routers: their certificates, roles, the audit trail, and remote administration.

mod console;
mod life;
mod remote;
mod roles;

use std::collections::BTreeMap;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::*;

/// A network from `martlet init` in `net/`. Each router runs from a copy of its folder in `sites/`,
/// as it would on a host of its own.
struct Network {
    folder: TempDir,
    running: BTreeMap<String, Process>,
}

/// Gives `NAME` or `NAME@HUBS` a loopback address of its own.
fn with_host(router: &str) -> String {
    let (name, hubs) = router.split_at(router.find('@').unwrap_or(router.len()));
    format!("{name}={}{hubs}", Node::new("").host)
}

impl Network {
    /// The first router administers the others. It returns once that one reaches them all.
    fn start(routers: &[&str], options: &str) -> Self {
        let mut network = Self { folder: tempfile::tempdir().unwrap(), running: BTreeMap::new() };
        let hosted = Vec::from_iter(routers.iter().map(|router| with_host(router))).join(" ");
        network
            .sh(&format!(
                "martlet init net --admin-from {} {options} {hosted}; mkdir sites",
                routers[0]
            ))
            .success();
        let names = routers.iter().map(|router| router.split('@').next().unwrap());
        names.clone().for_each(|name| network.install(name));
        names.skip(1).for_each(|name| network.wait_until_reachable(name, true));
        network
    }

    fn sh(&self, script: &str) -> Finished {
        shell(self.folder.path(), script).finish()
    }

    /// Runs a script with the first router's admin login.
    fn admin(&self, script: &str) -> Finished {
        self.sh(&format!(". net/admin.env; {script}"))
    }

    fn ask(&self, command: &str) -> Value {
        serde_json::from_str(&self.admin(&format!("martlet {command} --json")).success()).unwrap()
    }

    /// Starts a script with a router's own login, `admin` or `app`.
    fn spawn_at(&self, router: &str, user: &str, script: &str) -> Process {
        shell(self.folder.path(), &format!(". net/logins/{router}/{user}.env; {script}"))
    }

    fn install(&mut self, name: &str) {
        self.sh(&format!("cp -r net/{name} sites/")).success();
        self.launch(name);
    }

    fn launch(&mut self, name: &str) {
        let process =
            shell(self.folder.path(), &format!("exec martlet run sites/{name}/routerconfig.xml"));
        eventually("a router was ready", || process.out().contains("is ready"));
        self.running.insert(name.into(), process);
    }

    fn wait_until_reachable(&self, name: &str, is_reachable: bool) {
        eventually(&format!("{name} was reachable: {is_reachable}"), || {
            named(&self.ask("router list"), name)["route"].is_array() == is_reachable
        });
    }
}
