//! Named queues over gRPC, the command line and MQSC.

use martlet::client::Subscription;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_queue_is_created_filled_browsed_purged_and_deleted_and_all_of_that_lasts() {
    let mut node = Node::new("r").with_queues(&["declared"]).started();
    node.put("q", "early").fails_with("there is no queue \"q\"");
    node.sh("queue create q --max-messages 3000").success();
    node.sh("queue create q").fails_with("exists already");
    node.sh("queue create a@b").fails_with("a queue's name");
    node.sh("queue delete declared").fails_with("routerconfig.xml:");
    node.put("q", &numbered_lines(0..3001))
        .fails_with("message 3001 was refused: the queue \"q\" is full");
    node.put("declared", "kept").success();
    node.kill();
    node.swiftlets.clear();
    node.start();
    assert_eq!(node.sh("sub --queue q --browse --count 3000").success(), numbered_lines(0..3000));
    assert_eq!(
        node.ask("queue browse q --limit 2")
            .as_array()
            .unwrap()
            .iter()
            .map(|own| &own["body"])
            .collect::<Vec<_>>(),
        ["0", "1"]
    );
    assert_eq!(
        (node.get("q", 1), node.ask("queue purge q")),
        ("0\n".into(), json!({"purged": 2999}))
    );
    assert_eq!(named(&node.ask("queue list"), "q")["drops"], json!({"purged": 2999}));
    assert!(
        node.sh("config export").success().contains(r#"<queue name="q" max-messages="3000"/>"#)
    );
    node.sh("queue delete q").success();
    node.kill();
    node.start();
    node.put("q", "late").fails_with("there is no queue");
    assert_eq!(node.get("declared", 1), "kept\n");
}

#[test]
fn consumers_compete_and_a_selector_reaches_to_the_end_of_a_backlog() {
    let node = Node::new("r").with_queues(&["q"]).started();
    node.put("q", &numbered_lines(0..100_000)).success();
    node.sh("pub --queue q last --property rare=true").success();
    assert_eq!(node.sh("sub --queue q --selector rare --count 1").success(), "last\n");
    let consumers = [0; 2].map(|_| node.sub(&["--queue", "q", "--count", "50000"]));
    let mut got: Vec<u32> = consumers
        .map(|own| own.finish().success())
        .concat()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    got.sort();
    assert!(got.into_iter().eq(0..100_000) && node.depth("q") == 0);
}

#[test]
fn another_routers_queue_gets_each_message_once_through_kills_and_a_missing_one_none() {
    let mut far = Node::new("far").with_queues(&["q"]).started();
    let mut near = Node::new("near").dialling(&far).started();
    near.reaches(&far);
    near.put("q@typo", "x").fails_with("its router is unknown");
    for round in 0..4 {
        near.put("q@far", &numbered_lines(round * 5000..(round + 1) * 5000)).success();
        let victim = if round % 2 == 0 { &mut far } else { &mut near };
        victim.kill();
        victim.start();
    }
    near.put("q@far", "20000").success();
    assert!(far.get("q", 20_001) == numbered_lines(0..20_001));
    near.put("missing@far", "astray").success();
    let mut letter = far.ask("sub --queue routerdlq --count 1");
    let time = letter["properties"].as_object_mut().unwrap().remove("DeadLetterTime");
    assert!(time.unwrap().as_u64() >= letter["time_ms"].as_u64());
    assert_eq!(
        letter["properties"],
        json!({"DeadLetterReason": "no-such-queue", "DeadLetterQueue": "missing", "DeadLetterFailures": 0})
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_consumer_rejects_or_gives_back_too_often_is_a_dead_letter() {
    let mut node = Node::new("r").with_queues(&["q max-deliveries='2'"]).started();
    node.put("q", "bad\npoison").success();
    let mut subscriber = node.client().subscribe(Subscription::to_queue("q")).await.unwrap();
    let bad = next(&mut subscriber).await;
    subscriber.reject(&bad);
    for count in 0..2 {
        let poison = next(&mut subscriber).await;
        assert_eq!((poison.redeliveries, poison.message.queue.as_str()), (count, "q"));
        subscriber.release(&poison);
    }
    eventually("both were moved", || {
        node.ask("queue browse routerdlq").as_array().unwrap().len() == 2
    });
    node.kill();
    node.start();
    let reasons = node.ask("queue browse routerdlq");
    assert_eq!(
        (
            node.depth("q"),
            [0, 1].map(|index| reasons[index]["properties"]["DeadLetterReason"].clone())
        ),
        (0, ["rejected", "max-deliveries"].map(Into::into))
    );
}

#[test]
fn mqsc_defines_queues_and_subscriptions_into_them_and_a_dump_gives_the_same() {
    let far = Node::new("far").started();
    let mut node = Node::new("r").dialling(&far).started();
    let mqsc = |node: &Node, script: &str| node.spawn(&["mqsc"], script).finish();
    let script = "DEF QL(ORDERS) MAXDEPTH(10) DESCR('it''s') DEFPSIST(YES)\nALTER QLOCAL(ORDERS) BOTHRESH(5)\n\
        DEFINE SUB(EU) TOPICSTR('orders/eu/#') DEST(ORDERS)\nDEFINE SUB(BIG) TOPICSTR('orders/#') SELECTOR('total > 9') DEST(ORDERS)";
    let defined = mqsc(&node, script);
    assert!(
        format!("{defined:?}").contains("no effect, and are not kept: DEFPSIST")
            && defined.status.success()
    );
    node.kill();
    node.start();
    far.traces("orders.eu.x", "r", "forwarded");
    for message in
        ["orders.eu.x 1 --property total=10", "orders.us 2", "orders.us 3 --property total=10"]
    {
        far.sh(&format!("pub {message}")).success();
    }
    assert_eq!(node.get("ORDERS", 2), "1\n3\n");
    node.put("ORDERS", "direct").success();
    let shown = mqsc(&node, "DIS QL(ORDERS)\nDIS SUB(EU)").success();
    assert!(
        ["MAXDEPTH(10)", "BOTHRESH(5)", "CURDEPTH(1)", "DEST(ORDERS)", "DESTCLAS(PROVIDED)"]
            .iter()
            .all(|own| shown.contains(own)),
        "{shown}"
    );
    let dump = node.sh("dmpmqcfg").success();
    mqsc(&far, &dump).success();
    assert_eq!(far.sh("dmpmqcfg").success(), dump);
    for (script, cause) in [
        ("DELETE QLOCAL(ORDERS)", "add PURGE"),
        ("DELETE QL(ORDERS) PURGE", "delete that first"),
        ("DEF SUB(X) TOPICSTR(X) DEST(NONE)", "there is no queue"),
    ] {
        assert!(format!("{:?}", mqsc(&node, script)).contains(cause), "{script}");
    }
    mqsc(&node, "DELETE SUB(EU)\nDELETE SUB(BIG)\nCLEAR QLOCAL(ORDERS)\nDELETE QLOCAL(ORDERS)")
        .success();
}

#[test]
fn a_subscription_into_a_queue_has_its_users_rights_and_an_address_is_no_topic() {
    let users = "<users><user name='root' group='admin' password='pw'/><user name='alice' password='pw'/></users>";
    let mut node = Node::new("r").with_queues(&["Q"]).with_swiftlet(
        "authentication",
        "authentication-enabled='true'",
        users,
    );
    node.environment = vec![("MARTLET_USER", "root".into()), ("MARTLET_PASSWORD", "pw".into())];
    node.start();
    node.sh("setmqaut -t topic -n SYSTEM.BASE.TOPIC -p alice +pub +sub").success();
    ["pub $queue:Q x", "sub $queue:Q", "sub --queue Q"]
        .iter()
        .for_each(|command| node.sh(&format!("{command} --user alice")).fails_with("(2035)"));
    let define = || {
        node.spawn(&["mqsc"], "DEFINE SUB(S) TOPICSTR('t') DEST(Q) SUBUSER('alice')")
            .finish()
            .status
            .success()
    };
    assert!(!define());
    node.sh("setmqaut -t q -n Q -p alice +put").success();
    assert!(define());
    node.publish("t", "allowed");
    node.sh("setmqaut -t q -n Q -p alice -put").success();
    node.publish("t", "withheld");
    assert_eq!(node.sh("sub --queue Q --idle 200ms").success(), "allowed\n");
}

#[test]
fn jndi_lists_the_factories_queues_topics_and_aliases() {
    let aliases = "<aliases><alias name='far away' map-to='q@other'/></aliases>";
    let node = Node::new("r")
        .with_amqp("")
        .with_queues(&["q"])
        .with_topics("<topics><topic name='größe.a=b'/></topics>");
    let node = node.with_swiftlet("jndi", "", aliases).started();
    let expected = format!(
        "java.naming.factory.initial = org.apache.qpid.jms.jndi.JmsInitialContextFactory\n\
         connectionfactory.ConnectionFactory = amqp://{0}:15672\nconnectionfactory.amqp = amqp://{0}:15672\n\
         topic.gr\\u00F6\\u00DFe.a\\=b = gr\\u00F6\\u00DFe.a\\=b\nqueue.q = q\nqueue.far\\ away = q@other\n",
        node.host
    );
    assert_eq!(node.sh("jndi").success(), expected);
}
