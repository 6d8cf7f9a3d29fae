package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Subscribers on a listener with {@code topic-matching="exact"}. */
class ExactTopicsTest extends JmsFixture {
    private static final String EXACT = "topic-matching='exact'";
    private Router exact;

    @BeforeAll
    void linkARouterWithExactTopics() throws Exception {
        exact = new Router("exact").withAmqpListener(EXACT).dialling(router);
        exact.start();
        router.awaitRouter(exact);
    }

    @AfterAll
    void removeThatRouter() throws Exception {
        exact.close();
    }

    /** Sends each of the topic's neighbours its own name, and then the topic its name. */
    private static void sendAround(Session session, String root, String name) throws JMSException {
        for (String level : List.of("", ".order-new", ".order.new", name + ".audit", name)) {
            send(session, new JmsTopic(root + level), root + level);
        }
    }

    @Test
    void everyKindOfSubscriberGetsOnlyTheNameThatItGave() throws Exception {
        for (String name : List.of(".order_new", ".%", ".order/new")) {
            String root = unique("topic");
            Topic topic = new JmsTopic(root + name);
            Session session = connectTo(exact.url(), unique("client")).createSession();
            List<MessageConsumer> consumers = List.of(
                    session.createConsumer(topic),
                    session.createDurableConsumer(topic, "durable"),
                    session.createSharedConsumer(topic, "shared"),
                    session.createSharedDurableConsumer(topic, "both"));
            Await.until("the other router heard of " + root, () -> router.get("routers").contains(root));
            for (Session sender : List.of(sessionOn(exact), session())) {
                sendAround(sender, root, name);
                for (MessageConsumer consumer : consumers) {
                    assertEquals(List.of(root + name), next(consumer, 1));
                }
            }
            consumers.get(1).close();
            session.unsubscribe("durable");
        }
    }

    @Test
    void aDurableFromBeforeTheSettingKeepsItsBacklog() throws Exception {
        Router changing = closeLater(new Router("changing")).start();
        Topic topic = new JmsTopic("shop.order_new");
        connectTo(changing.url(), "till").createSession().createDurableConsumer(topic, "orders").close();
        send(sessionOn(changing), new JmsTopic("shop"), "before");
        changing.kill();
        changing.withAmqpListener(EXACT).start();

        MessageConsumer consumer = connectTo(changing.url(), "till").createSession().createDurableConsumer(topic, "orders");
        sendAround(sessionOn(changing), "shop", ".order_new");
        assertEquals(List.of("before", "shop.order_new"), next(consumer, 2));
    }
}
