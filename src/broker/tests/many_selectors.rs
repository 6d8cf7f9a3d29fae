//! A topic with so many selectors that its route has an index.

use crate::broker::testing::*;

#[test]
fn each_subscription_gets_its_own_messages_once_and_in_order() {
    let bench = TestBroker::new("");
    let equal =
        Vec::from_iter((0..50).map(|number| bench.subscribe("t", &format!("n = {number}"))));
    let others = ["n = 7 OR n = 3 OR n = 7.0", "n = 5 AND n > 5", "n > 47", ""];
    let others = others.map(|selector| bench.subscribe("t", selector));
    bench.publish("t", PERSISTENT, 0..50);
    for (number, subscriber) in (0..).zip(&equal) {
        assert_eq!(bench.drain(subscriber), [number]);
    }
    let expected = [vec![3, 7], vec![], vec![48, 49], Vec::from_iter(0..50)];
    assert_eq!(others.each_ref().map(|subscriber| bench.drain(subscriber)), expected);

    let late = bench.subscribe("t", "n = 3");
    bench.publish("t", PERSISTENT, 3..4);
    assert_eq!(
        [&late, &equal[3], &equal[4]].map(|own| bench.drain(own)),
        [vec![3], vec![3], vec![]]
    );
}
