//! What very many offline durables and sessions cost, and many selectors on one topic.

use std::sync::Arc;
use std::time::{Duration, Instant};

use martlet::broker::client::{FilterOptions, SessionFilter};
use martlet::broker::{Broker, IfExists, NewSession, SubscriptionSpec};
use martlet::client::{Client, Message};
use martlet::config::Source;
use martlet::message::{Millis, Now};
use martlet::names::{ClientId, DurableName};
use martlet::selector::Selector;
use martlet::store::{Incarnation, RocksEngine, RocksOptions, Store, Writer};
use martlet::topic::Pattern;

use crate::figures::{RUNS, median};
use crate::outcome::Outcome;
use crate::process::{Router, get, wait_until};

const POLLS: u32 = 20;

type Create = fn(&Broker, usize) -> Outcome;

fn durable(broker: &Broker, number: usize, topic: &str, selector: &str) -> Outcome {
    let name = DurableName::new(ClientId::new(&format!("device{number}"))?, "d")?;
    let spec = SubscriptionSpec {
        pattern: Pattern::dotted(topic)?,
        selector: Selector::parse(selector)?,
        no_local: false,
    };
    broker.subscriptions.durables.create(name, spec, IfExists::Fail)?;
    Ok(())
}

fn session(broker: &Broker, number: usize) -> Outcome {
    let (pattern, options) = (
        Pattern::filter(&format!("devices/{number}/#"))?,
        FilterOptions { qos: 1, ..Default::default() },
    );
    let filters =
        vec![SessionFilter { group: None, pattern, no_local: false, options, replaying: false }];
    let client = ClientId::whole(&format!("device{number}"))?;
    broker
        .subscriptions
        .sessions
        .create(NewSession { client, owner: None, filters }, Now::read())?;
    Ok(())
}

/// Stops the router, and fills its store from this process, which is far quicker than connecting.
fn fill(router: &mut Router, count: usize, create: Create) -> Outcome {
    router.process.kill();
    let source =
        Source { file: Some(router.folder.path().join("router.xml")), ..Source::default() };
    let (config, _) = source.load().map_err(|_| "the router's file has errors")?;
    let engine = RocksEngine::open(
        &config.store.path,
        RocksOptions { sync: false, min_free_bytes: 0, may_accept_loss: false },
    )?;
    let store = Arc::new(Store::open(
        Arc::new(engine),
        config.name.as_str(),
        Incarnation(1),
        Millis::now(),
    )?);
    let (mut writer, broker) = (Writer::start(&store)?, Broker::open(store, config.into())?);
    (0..count).try_for_each(|number| create(&broker, number))?;
    Ok(writer.stop()?)
}

fn publish(router: &Router, messages: impl Iterator<Item = Message>, in_flight: usize) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut publisher =
            Client::new([router.server()]).max_in_flight(in_flight).publisher().await?;
        for message in messages {
            publisher.send(message).await?;
        }
        Ok(publisher.flush().await?)
    })
}

fn wait_until_quiet(router: &Router) -> Outcome {
    wait_until("the router was quiet", || {
        let before = router.process.cpu()?;
        std::thread::sleep(Duration::from_millis(2500));
        Ok(router.process.cpu()? - before < Duration::from_millis(100))
    })
}

pub fn offline() -> Outcome {
    println!(
        "| Offline | Memory each | Ready after SIGKILL | `martlet status` | `/metrics` | Console |\n|---|---|---|---|---|---|"
    );
    let own_topic: Create =
        |broker, number| durable(broker, number, &format!("devices.{number}"), "");
    for (count, what, create) in [
        (100_000, "100,000 durables", own_topic),
        (1_000_000, "1,000,000 durables", own_topic),
        (1_000_000, "1,000,000 sessions", session),
    ] {
        let mut router = Router::start("r", "")?;
        let empty_mib = router.process.memory_mib("VmRSS")?;
        fill(&mut router, count, create)?;
        router.restart()?;
        let topics = (0..count).step_by(10).map(|number| format!("devices.{number}"));
        publish(&router, topics.map(|topic| Message::new(topic, "waiting")), 1024)?;
        let restart = |_| {
            router.process.kill();
            let killed = Instant::now();
            router.restart()?;
            get(router.admin_port, "/readyz")?;
            Ok(killed.elapsed().as_secs_f64())
        };
        let ready = median((0..RUNS).map(restart).collect::<Outcome<_>>()?);
        wait_until_quiet(&router)?;
        let each_kib = (router.process.memory_mib("VmRSS")? - empty_mib) * 1024.0 / count as f64;
        let console = || {
            Outcome::Ok(
                get(router.admin_port, "/api/v1/status?limit=8")?
                    + &get(router.admin_port, "/api/v1/history")?,
            )
        };
        let status: serde_json::Value =
            serde_json::from_str(&get(router.admin_port, "/api/v1/status?limit=8")?)?;
        if status["totals"]["queues"] != count || status["totals"]["depth"] != count / 10 {
            return Err(format!("the router has {}", status["totals"]).into());
        }
        let polls: [&dyn Fn() -> Outcome; 3] = [
            &|| router.run("status").map(drop),
            &|| get(router.admin_port, "/metrics").map(drop),
            &|| console().map(drop),
        ];
        let costs = polls.map(|poll| {
            let before = router.process.cpu()?;
            (0..POLLS).try_for_each(|_| poll())?;
            Ok(format!("{:.1} ms", ((router.process.cpu()? - before) / POLLS).as_secs_f64() * 1e3))
        });
        let costs: Vec<String> = costs.into_iter().collect::<Outcome<_>>()?;
        println!("| {what} | {each_kib:.2} KiB | {ready:.2} s | {} |", costs.join(" | "));
    }
    Ok(())
}

/// The publisher waits for each acknowledgement, and its ids go round the first ten durables.
pub fn selectors() -> Outcome {
    const MESSAGES: i64 = 10_000;
    println!("| Selectors | CPU per publication | Against ten |\n|---|---|---|");
    let mut of_ten = None;
    for (count, shown) in [(10, "10"), (10_000, "10,000")] {
        let mut router = Router::start("r", "")?;
        fill(&mut router, count, |broker, number| {
            durable(broker, number, "t", &format!("id = {number}"))
        })?;
        router.restart()?;
        let run = |_| {
            let before = router.process.cpu()?;
            publish(
                &router,
                (0..MESSAGES).map(|id| Message::new("t", "body").with_property("id", id % 10)),
                1,
            )?;
            Ok((router.process.cpu()? - before).as_secs_f64() * 1e6 / MESSAGES as f64)
        };
        let micros = median((0..RUNS).map(run).collect::<Outcome<_>>()?);
        if router.run("status --json")?["totals"]["depth"] != MESSAGES * RUNS as i64 {
            return Err("some message has not reached exactly one durable".into());
        }
        println!("| {shown} | {micros:.0} µs | {:.2}× |", micros / *of_ten.get_or_insert(micros));
    }
    Ok(())
}
