//! Queues, topics and the JMS mapping, with `fe2o3-amqp`.

use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::types::definitions::{ReceiverSettleMode, SenderSettleMode};
use fe2o3_amqp::types::messaging::{
    ApplicationProperties, DistributionMode, Modified, Properties, Target, TerminusDurability,
};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

use super::*;
use crate::harness::{eventually, named, numbered_lines, repository};
use crate::replicated::Group;

fn lasting(source: Source) -> Source {
    Source { durable: TerminusDurability::UnsettledState, ..source }
}

fn filtered(source: Source, code: u64, value: Value) -> Source {
    let filter =
        Value::Described(Box::new(Described { descriptor: Descriptor::Code(code), value }));
    Source { filter: Some([(Symbol::from("own"), filter)].into_iter().collect()), ..source }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_outcome_does_its_part_and_the_last_delivery_ends_in_routerdlq() {
    let node = Node::new("r").with_amqp("").with_queues(&["q max-deliveries='3'"]).started();
    let mut client = Client::of(&node, "c").await;
    let (mut sender, mut receiver) = (client.sender("q").await, client.receiver("q", "q").await);
    let failed = |here| Modified {
        delivery_failed: Some(true),
        undeliverable_here: Some(here),
        message_annotations: None,
    };
    assert!(sender.send(durable("poison")).await.unwrap().is_accepted());
    let first = next(&mut receiver).await;
    receiver.release(&first).await.unwrap();
    for count in 0..3 {
        let delivery = next(&mut receiver).await;
        assert_eq!(count_of(&delivery), count);
        receiver.modify(&delivery, failed(false)).await.unwrap();
    }
    let mut dead = client.receiver("dead", "routerdlq").await;
    let mut expect_dead = async |text: &str, reason: &str| {
        let letter = next(&mut dead).await;
        let notes = letter.message().message_annotations.as_ref().unwrap();
        assert_eq!(
            (text_of(&letter), Vec::from_iter(notes.values().take(2).cloned())),
            (text.into(), vec![reason.into(), "q".into()])
        );
    };
    expect_dead("poison", "max-deliveries").await;
    for text in ["bad", "elsewhere", "good"] {
        sender.send(durable(text)).await.unwrap();
    }
    let [bad, elsewhere] = [next(&mut receiver).await, next(&mut receiver).await];
    receiver.reject(&bad, None).await.unwrap();
    receiver.modify(&elsewhere, failed(true)).await.unwrap();
    assert_eq!(accept_next(&mut receiver).await, "good");
    expect_dead("bad", "rejected").await;
    expect_dead("elsewhere", "undeliverable-here").await;
    receiver.close().await.unwrap();
    assert_eq!(node.depth("q"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_settlement_mode_carries_large_and_small_messages() {
    let node = Node::new("r")
        .with_amqp("max-frame-size='4096' incoming-window-size='8' target-link-credit='4'")
        .with_queues(&["q"])
        .started();
    let connection = Connection::builder()
        .container_id("c")
        .max_frame_size(512)
        .sasl_profile(SaslProfile::Anonymous);
    let mut connection = connection.open(url(&node).as_str()).await.unwrap();
    let mut session = Session::builder().incoming_window(16).begin(&mut connection).await.unwrap();
    for send_mode in
        [SenderSettleMode::Unsettled, SenderSettleMode::Settled, SenderSettleMode::Mixed]
    {
        for receive_mode in [ReceiverSettleMode::First, ReceiverSettleMode::Second] {
            let sender = Sender::builder()
                .name("s")
                .target("q")
                .sender_settle_mode(send_mode.clone())
                .receiver_settle_mode(receive_mode.clone());
            let receiver = Receiver::builder()
                .name("r")
                .source("q")
                .sender_settle_mode(send_mode.clone())
                .receiver_settle_mode(receive_mode);
            let (mut sender, mut receiver) = (
                sender.attach(&mut session).await.unwrap(),
                receiver.attach(&mut session).await.unwrap(),
            );
            for size in [0, 1, 400, 500, 100_000, 2, 3, 4, 5] {
                assert!(sender.send(durable("x".repeat(size))).await.unwrap().is_accepted());
                assert_eq!(accept_next(&mut receiver).await.len(), size);
            }
            sender.close().await.unwrap();
            receiver.close().await.unwrap();
            assert_eq!(node.depth("q"), 0);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_is_a_queue_if_one_is_defined_unless_a_capability_says_otherwise() {
    let node = Node::new("r").with_amqp("").with_queues(&["both max-messages='1'"]).started();
    let mut client = Client::of(&node, "c").await;
    let (mut of_topic, mut of_other) = (
        client.receiver("1", source("both", &["topic"])).await,
        client.receiver("2", "other").await,
    );
    let target = |name: &str, kind: &str| {
        Target::builder().address(name).capabilities(vec![Symbol::from(kind)]).build()
    };
    let mut to_topic = Sender::builder()
        .name("t")
        .target(target("both", "topic"))
        .attach(&mut client.session)
        .await
        .unwrap();
    let mut anonymous = Sender::builder()
        .name("a")
        .target(Target::default())
        .attach(&mut client.session)
        .await
        .unwrap();
    let to = |address: &str| Message {
        properties: Some(Properties::builder().to(address).build()),
        ..durable(address)
    };
    to_topic.send(durable("topic")).await.unwrap();
    for (address, accepted) in [
        ("both", true),
        ("other.x", true),
        ("both", false),
        ("missing@r", false),
        ("both@nowhere", false),
        ("", false),
    ] {
        assert_eq!(anonymous.send(to(address)).await.unwrap().is_accepted(), accepted, "{address}");
    }
    assert_eq!(
        [accept_next(&mut of_topic).await, accept_next(&mut of_other).await, node.get("both", 1)],
        ["topic", "other.x", "both\n"]
    );
    let refused = Sender::builder()
        .name("m")
        .target(target("missing", "queue"))
        .attach(&mut client.session)
        .await;
    assert!(format!("{:?}", refused.unwrap_err()).contains("NotFound"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_durable_outlasts_a_detach_and_a_crash_and_ends_with_a_close() {
    let mut node = Node::new("r").with_amqp("").started();
    let wanted =
        || lasting(filtered(source("orders", &["topic"]), 0x468c_0000_0004, "total > 10".into()));
    let mut client = Client::of(&node, "shop").await;
    client.receiver("billing", wanted()).await.detach().await.unwrap();
    let mut sender = client.sender("orders.eu").await;
    for total in [5, 50] {
        let application_properties =
            Some(ApplicationProperties::builder().insert("total", total).build());
        sender.send(Message { application_properties, ..durable(total) }).await.unwrap();
    }
    node.kill();
    node.start();
    assert_eq!(node.depth("shop$billing"), 1);
    let mut client = Client::of(&node, "shop").await;
    let mut receiver = client.receiver("billing", wanted()).await;
    assert_eq!(accept_next(&mut receiver).await, "50");
    receiver.close().await.unwrap();
    assert_eq!(node.ask("durable list"), serde_json::json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_subscription_gives_each_message_to_one_consumer_and_no_local_to_none_of_its_own()
{
    let node = Node::new("r").with_amqp("").started();
    let [mut one, mut two] = [Client::of(&node, "one").await, Client::of(&node, "two").await];
    let mut own = one
        .receiver("own", filtered(source("t", &[]), 0x468c_0000_0003, Value::List(Vec::new())))
        .await;
    let mut sender = one.sender("t").await;
    let shared = source("t", &["topic", "shared", "global"]);
    for (suffix, source) in [("global-volatile", shared.clone()), ("global", lasting(shared))] {
        let mut members = [
            one.receiver(&format!("s|{suffix}1"), source.clone()).await,
            two.receiver(&format!("s|{suffix}2"), source.clone()).await,
        ];
        let other = Source { address: Some("u".into()), ..source };
        let refused = Receiver::builder()
            .name(format!("s|{suffix}3"))
            .source(other)
            .attach(&mut two.session)
            .await;
        assert!(format!("{:?}", refused.unwrap_err()).contains("ResourceLocked"));
        let (mut shares, [first, second]) = ([0, 0], &mut members);
        for number in 0..50 {
            sender.send(durable(number)).await.unwrap();
            let (member, delivery) =
                tokio::select! { own = next(first) => (0, own), own = next(second) => (1, own) };
            [&first, &second][member].accept(&delivery).await.unwrap();
            assert_eq!(text_of(&delivery), number.to_string());
            shares[member] += 1;
        }
        assert!(shares.iter().all(|share| *share > 10), "{shares:?}");
        for member in members {
            member.detach().await.unwrap();
        }
    }
    two.sender("t").await.send(durable("foreign")).await.unwrap();
    assert_eq!(accept_next(&mut own).await, "foreign");
    assert_eq!((node.depth("*$s"), node.ask("queue list").as_array().unwrap().len()), (1, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_leaves_the_messages_and_a_selector_takes_its_own() {
    let node = Node::new("r").with_amqp("").with_queues(&["q"]).started();
    node.put("q", &numbered_lines(0..500)).success();
    node.sh("pub --queue q wanted --property kind=rare").success();
    let mut client = Client::of(&node, "c").await;
    let mut browser = client
        .receiver(
            "b",
            Source { distribution_mode: Some(DistributionMode::Copy), ..source("q", &[]) },
        )
        .await;
    for number in 0..500 {
        assert_eq!(accept_next(&mut browser).await, number.to_string());
    }
    let mut choosy = client
        .receiver("s", filtered(source("q", &[]), 0x468c_0000_0004, "kind = 'rare'".into()))
        .await;
    assert_eq!(accept_next(&mut choosy).await, "wanted");
    choosy.close().await.unwrap();
    assert_eq!(node.depth("q"), 500);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_crosses_to_another_routers_queue_and_its_reply_to_a_temporary_one() {
    let far = Node::new("far").with_amqp("").with_queues(&["service"]).started();
    let near = Node::new("near").with_amqp("").dialling(&far).started();
    near.reaches(&far);
    let [mut asker, mut server] =
        [Client::of(&near, "asker").await, Client::of(&far, "server").await];
    let mut replies = asker.receiver("replies", Source::builder().dynamic(true).build()).await;
    let address = replies.source().as_ref().unwrap().address.clone().unwrap();
    let properties = Some(Properties::builder().reply_to(&address).build());
    asker.sender("service@far").await.send(Message { properties, ..durable("?") }).await.unwrap();
    let request = next(&mut server.receiver("requests", "service").await).await;
    let reply_to = request.message().properties.as_ref().unwrap().reply_to.clone().unwrap();
    server.sender(&reply_to).await.send(durable("!")).await.unwrap();
    assert_eq!(accept_next(&mut replies).await, "!");
    let mut stranger = Client::of(&near, "stranger").await;
    assert!(Receiver::attach(&mut stranger.session, "r", address.as_str()).await.is_err());
    replies.close().await.unwrap();
    assert!(Sender::attach(&mut stranger.session, "s", address.as_str()).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_container_id_can_be_for_one_connection_alone() {
    let node = Node::new("r").with_amqp("").started();
    let sole = async || {
        let builder = Connection::builder()
            .container_id("c")
            .add_desired_capabilities("sole-connection-for-container");
        let mut connection = builder.open(url(&node).as_str()).await.ok()?;
        Some((Session::begin(&mut connection).await.ok()?, connection))
    };
    let plain = [Client::of(&node, "c").await, Client::of(&node, "c").await];
    assert!(sole().await.is_none());
    for client in plain {
        client.close().await;
    }
    let first = sole().await;
    assert!(first.is_some() && sole().await.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_accepted_through_a_follower_outlives_the_leader() {
    let mut group = Group::three(|| Node::new("r").with_amqp("").with_queues(&["q"]));
    let (leader, follower) = (group.leader(), group.follower());
    let mut client = Client::of(&group.nodes[follower], "c").await;
    let mut sender = client.sender("q").await;
    let mut receiver = Receiver::builder()
        .name("r")
        .source("q")
        .credit_mode(CreditMode::Manual)
        .attach(&mut client.session)
        .await
        .unwrap();
    receiver.set_credit(2).await.unwrap();
    for number in 0..100 {
        assert!(sender.send(durable(number)).await.unwrap().is_accepted());
    }
    assert_eq!([accept_next(&mut receiver).await, text_of(&next(&mut receiver).await)], ["0", "1"]);
    // The journal keeps its order, so once this is stored the acceptance is too.
    assert!(sender.send(durable(100)).await.unwrap().is_accepted());
    group.nodes[leader].kill();
    eventually("another led", || group.nodes[follower].sh("status").status.success());
    let mut client = Client::of(&group.nodes[follower], "c").await;
    let mut receiver = client.receiver("r", "q").await;
    assert_eq!(count_of(&next(&mut receiver).await), 1);
    for number in 2..=100 {
        assert_eq!(accept_next(&mut receiver).await, number.to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_durable_in_a_released_store_answers_to_its_client_id_with_a_host() {
    let mut node = Node::new("single").with_amqp("");
    let archive = std::fs::File::open(repository("tests/system/released/format-1.tar")).unwrap();
    tar::Archive::new(archive).unpack(node.store().parent().unwrap()).unwrap();
    node.start();
    let over_grpc = node.sh("sub shared --durable other --client-id c@host1 --count 100");
    assert_eq!(over_grpc.success(), numbered_lines(0..100));
    let mut client = Client::of(&node, "c@host1").await;
    let mut receiver = client.receiver("shared", lasting(source("shared", &["topic"]))).await;
    assert_eq!(accept_next(&mut receiver).await, "40");

    let _new = client.receiver("new", lasting(source("shared", &["topic"]))).await;
    assert!(named(&node.ask("durable list"), "c@host1$new").is_object());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_size_limit_is_for_the_message_as_sent_and_its_translation_travels_with_it() {
    const LIMIT: usize = 64 << 10;
    let limited = |name| {
        let mut node = Node::new(name).with_amqp("").with_queues(&["q"]);
        node.topics.0 = format!("max-message-size='{LIMIT}'");
        node
    };
    let near = limited("near").started();
    let mut far = limited("far").dialling(&near).started();
    near.reaches(&far);
    let map = |bytes: usize| {
        let entry = (Value::from("k"), Value::Binary(vec![0; bytes].into()));
        let body = Value::Map([entry].into_iter().collect());
        Message::builder().header(Header { durable: true, ..Header::default() }).value(body).build()
    };
    let mut client = Client::of(&near, "c").await;
    let mut sender = client.sender("q@far").await;
    let fits = LIMIT - 64;
    for _ in 0..2 {
        assert!(sender.send(map(fits)).await.unwrap().is_accepted());
    }
    eventually("both had crossed", || far.depth("q") == 2);
    far.kill();
    far.start();

    let as_json: serde_json::Value = serde_json::from_str(&far.get("q", 1)).unwrap();
    assert_eq!(as_json["k"].as_str().unwrap().len(), fits / 3 * 4);
    let mut reader = Client::of(&far, "c").await;
    let delivery = next(&mut reader.receiver("q", "q").await).await;
    assert_eq!(delivery.body(), &Body::Value(map(fits).body));
}

#[tokio::test(flavor = "multi_thread")]
async fn closing_a_durable_whose_name_ends_in_global_leaves_the_global_one() {
    let node = Node::new("r").with_amqp("").started();
    let mut client = Client::of(&node, "c").await;
    for capabilities in [&["topic", "shared", "global"][..], &["topic"]] {
        let receiver = client.receiver("d|global", lasting(source("t", capabilities))).await;
        receiver.detach().await.unwrap();
    }
    node.publish("t", "kept\n");
    let mut lookup = Receiver::builder().name("d|global").source("t");
    lookup.source = None;
    lookup.attach(&mut client.session).await.unwrap().close().await.unwrap();
    let durables = node.ask("durable list");
    assert!(named(&durables, "c$d|global").is_null());
    assert_eq!(named(&durables, "*$d")["depth"], 1);
}
