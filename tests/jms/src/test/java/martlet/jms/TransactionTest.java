package martlet.jms;

import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSContext;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Transacted sessions. */
class TransactionTest extends JmsFixture {
    private Queue queue;
    private Session session;

    @BeforeEach
    void begin() throws Exception {
        queue = queue();
        session = transacted();
    }

    @Test
    void sendsTakeEffectAtTheCommitAndNotAfterARollback() throws Exception {
        for (Destination destination : List.of(queue, topic())) {
            MessageConsumer consumer = session().createConsumer(destination);
            send(session, destination, "withdrawn");
            session.rollback();
            send(session, destination, "confirmed");
            assertEquals(List.of(), drain(consumer));
            session.commit();
            assertEquals(List.of("confirmed"), drain(consumer));
        }
    }

    @Test
    void eachRollbackRaisesTheCountOfWhatWasReceivedAndOfNothingElse() throws Exception {
        publish(queue, "tried", "untouched", "left");
        MessageConsumer consumer = session.createConsumer(queue);
        for (int attempt = 1; attempt <= 3; attempt++) {
            Message message = next(consumer);
            assertEquals("tried", text(message));
            assertEquals(attempt, deliveryCount(message));
            session.rollback();
        }
        next(consumer);
        assertEquals(1, deliveryCount(next(consumer)));
        session.commit();
        session.close();
        assertEquals(List.of("left"), remaining(queue));
    }

    @Test
    void aRollbackKeepsTheOrderBeyondThePrefetch() throws Exception {
        publish(queue, numbers(0, 600));
        Session small = transacted("jms.prefetchPolicy.all=40");
        MessageConsumer consumer = small.createConsumer(queue);
        for (int start = 0; start < 600; start += 100) {
            next(consumer, 60);
            small.rollback();
            assertEquals(numbers(start, start + 100), next(consumer, 100));
            small.commit();
        }
    }

    @Test
    void aMoveBetweenQueuesHappensOnce() throws Exception {
        Queue target = queue();
        publish(queue, numbers(0, 10));
        MessageConsumer consumer = session.createConsumer(queue);
        MessageProducer producer = session.createProducer(target);
        for (int moved = 0; moved < 10; moved++) {
            producer.send(next(consumer));
            session.rollback();
            producer.send(next(consumer));
            session.commit();
        }
        assertEquals(List.of(), drain(consumer));
        assertEquals(numbers(0, 10), remaining(target));
    }

    @Test
    void theOutcomeCoversAConsumerThatHasClosed() throws Exception {
        publish(queue, "committed", "rolled back");
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            next(consumer);
        }
        session.commit();
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            next(consumer);
        }
        session.rollback();
        assertEquals(List.of("rolled back"), next(session().createConsumer(queue), 1));
        Await.until("the queue was empty", () -> router.depth(queue) == 0);
    }

    @Test
    void closingTheConnectionRollsBack() throws Exception {
        publish(queue, "received");
        try (Connection connection = connect()) {
            Session abandoned = connection.createSession(Session.SESSION_TRANSACTED);
            next(abandoned.createConsumer(queue));
            send(abandoned, queue, "sent");
        }
        assertEquals(List.of("received"), remaining(queue));
    }

    @Test
    void subscribersGetAgainWhatTheyRolledBack() throws Exception {
        Topic topic = topic();
        Session named = connectAs(unique("client")).createSession(Session.SESSION_TRANSACTED);
        for (MessageConsumer subscriber : List.of(named.createConsumer(topic), named.createDurableConsumer(topic, "d"))) {
            publish(topic, "twice");
            next(subscriber);
            named.rollback();
            assertTrue(next(subscriber).getJMSRedelivered());
            subscriber.close();
            named.commit();
        }
        named.unsubscribe("d");
    }

    @Test
    void twoSessionsOfAConnectionHaveATransactionEach() throws Exception {
        Connection connection = connect();
        Session kept = connection.createSession(Session.SESSION_TRANSACTED);
        Session dropped = connection.createSession(Session.SESSION_TRANSACTED);
        send(dropped, queue, "dropped");
        send(kept, queue, "kept");
        kept.commit();
        dropped.rollback();
        assertEquals(List.of("kept"), remaining(queue));
    }

    @Test
    void aCommitThatWouldOverfillAQueueSendsNothing() throws Exception {
        Queue small = queue(Map.of("max_messages", 3));
        send(session, small, numbers(0, 4));
        assertThrows(JMSException.class, session::commit);
        send(session, small, "next");
        session.commit();
        assertEquals(List.of("next"), remaining(small));
    }

    @Test
    void aLargeCommitReachesAListeningSubscriber() throws Exception {
        Topic topic = topic();
        BlockingQueue<String> heard = listen(session().createConsumer(topic));
        send(session, topic, numbers(0, 11_000));
        session.commit();
        assertEquals(numbers(0, 11_000), Await.items(heard, 11_000));
    }

    @Test
    void theSimplifiedApiCommitsToo() throws Exception {
        try (JMSContext context = factory().createContext(JMSContext.SESSION_TRANSACTED)) {
            context.createProducer().setProperty("urgent", true).send(queue, "hello");
            context.commit();
            assertEquals("hello", context.createConsumer(queue, "urgent").receiveBodyNoWait(String.class));
            context.commit();
        }
        assertEquals(List.of(), remaining(queue));
    }
}
