package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.message.JmsMessageSupport;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/** A message that cannot be delivered is found in {@code routerdlq}. */
class DeadLetterTest extends JmsFixture {
    private static final int MAX_DELIVERIES = 3;
    /** With this option the client rejects a message that has failed once. */
    private static final String NO_REDELIVERY = "jms.redeliveryPolicy.maxRedeliveries=0";

    private Queue queue;
    private String poison;

    @BeforeEach
    void createQueue() throws Exception {
        queue = queue(Map.of("max_deliveries", MAX_DELIVERIES));
        poison = unique("poison");
    }

    private void awaitDeadLetter(Router where) throws Exception {
        Session session = sessionOn(where);
        Await.until("it was in routerdlq", () -> browse(session.createBrowser(DEAD_LETTERS)).contains(poison));
    }

    private static void rollBack(Session session, MessageConsumer consumer, int times) throws JMSException {
        for (int attempt = 0; attempt < times; attempt++) {
            next(consumer);
            session.rollback();
        }
    }

    @ParameterizedTest(name = "delivery mode {0}")
    @ValueSource(ints = {DeliveryMode.PERSISTENT, DeliveryMode.NON_PERSISTENT})
    void afterItsLastRollback(int deliveryMode) throws Exception {
        Session session = transacted();
        session.createProducer(queue).send(session.createTextMessage(poison), deliveryMode, 4, 0);
        session.commit();
        MessageConsumer consumer = session.createConsumer(queue);
        rollBack(session, consumer, MAX_DELIVERIES);
        awaitDeadLetter(router);
        assertEquals(List.of(), drain(consumer));
    }

    @Test
    void afterItsLastConsumerClosesWithoutAcknowledging() throws Exception {
        publish(queue, poison);
        for (int attempt = 0; attempt < MAX_DELIVERIES; attempt++) {
            try (Connection connection = connect()) {
                next(connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
            }
        }
        awaitDeadLetter(router);
    }

    @Test
    void afterASpringListenerHasThrownEachTime() throws Exception {
        AtomicInteger attempts = new AtomicInteger();
        DefaultMessageListenerContainer container = Containers.of(factory(), queue, message -> {
            attempts.incrementAndGet();
            throw new JMSException("it cannot be handled");
        });
        container.setSessionTransacted(true);
        closeLater(Containers.start(container));
        publish(queue, poison);
        awaitDeadLetter(router);
        assertEquals(MAX_DELIVERIES, attempts.get());
    }

    @Test
    void whenTheClientsOwnPolicyGivesUp() throws Exception {
        publish(queue, poison);
        Session session = transacted(NO_REDELIVERY);
        MessageConsumer consumer = session.createConsumer(queue);
        rollBack(session, consumer, 1);
        assertEquals(List.of(), drain(consumer));
        awaitDeadLetter(router);
    }

    @Test
    void andStaysThereBeyondItsTimeToLive() throws Exception {
        Session session = connect("jms.localMessageExpiry=false").createSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue);
        Message sent = session.createTextMessage(poison);
        session.createProducer(queue).send(sent, DeliveryMode.PERSISTENT, 4, 3000);
        long expiry = System.currentTimeMillis() + 3000;
        Message received = next(consumer);
        received.setIntProperty(JmsMessageSupport.JMS_AMQP_ACK_TYPE, JmsMessageSupport.REJECTED);
        received.acknowledge();
        Await.until("its time to live was over", () -> System.currentTimeMillis() > expiry);

        String selector = "JMSMessageID = '" + sent.getJMSMessageID() + "'";
        Message deadLetter = next(session().createConsumer(DEAD_LETTERS, selector));
        assertEquals(poison, text(deadLetter));
        assertEquals(0, deadLetter.getJMSExpiration());
    }

    @Test
    void fromADurableAlsoAfterARestart() throws Exception {
        Router limited = closeLater(new Router("limited")).withSwiftlets("""
                <swiftlet name='sys$queuemanager'>
                  <queue-controllers><queue-controller name='all' predicate='%' max-deliveries='2'/></queue-controllers>
                </swiftlet>""").start();
        Topic topic = topic();
        Session session = connectTo(limited.url(), "client").createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createDurableConsumer(topic, "news");
        send(sessionOn(limited), topic, poison);
        rollBack(session, consumer, 2);
        awaitDeadLetter(limited);
        limited.stop();
        limited.start();

        awaitDeadLetter(limited);
        Session after = connectTo(limited.url(), "client").createSession();
        assertEquals(List.of(), drain(after.createDurableConsumer(topic, "news")));
    }

    @Test
    void whenItsFailuresAreSpreadOverRestarts() throws Exception {
        publish(queue, poison);
        for (int attempt = 1; attempt <= MAX_DELIVERIES; attempt++) {
            try (Session session = transacted(NO_PREFETCH)) {
                assertEquals(attempt, deliveryCount(next(session.createConsumer(queue))));
                session.rollback();
            }
            router.stop();
            router.start();
        }
        awaitDeadLetter(router);
    }

    @Test
    void withoutTheMessagesThatWerePrefetchedBehindItWhenItsConsumerDied() throws Exception {
        publish(queue, poison, "second", "third");
        for (int attempt = 0; attempt < MAX_DELIVERIES; attempt++) {
            try (Relay relay = new Relay(router)) {
                Session session = connectTo(relay.url(), null).createSession(Session.CLIENT_ACKNOWLEDGE);
                assertEquals(poison, text(next(session.createConsumer(queue))));
            }
            Await.until("the router noticed", () -> router.consumers(queue) == 0);
        }
        awaitDeadLetter(router);
        assertEquals(List.of("second", "third"), remaining(queue));
    }
}
