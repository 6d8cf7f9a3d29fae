package martlet.jms;

import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.Test;

/** Transactions that are too large for one write, and those that stay open for too long. */
class LargeTransactionTest extends JmsFixture {
    /** More than a small transaction has, and more than a consumer may leave unacknowledged. */
    private static final int COUNT = 34_000;
    /** Together these are more than the sends of a small transaction may take. */
    private static final List<String> LARGE_TEXTS = Collections.nCopies(20, "x".repeat(1 << 20));

    @Test
    void manyMessagesReachADurableInOneTransactionAndLeaveItInAnother() throws Exception {
        Topic topic = topic();
        Connection connection = connectAs(unique("client"));
        Session receiving = connection.createSession(Session.SESSION_TRANSACTED);
        MessageConsumer durable = receiving.createDurableConsumer(topic, "d");
        Session sending = transacted();
        send(sending, topic, numbers(0, COUNT));
        sending.commit();
        assertEquals(numbers(0, COUNT), next(durable, COUNT));
        // Any earlier, flow control would make this commit wait for the durable's consumer.
        send(sending, topic, "later");
        sending.commit();
        receiving.commit();
        durable.close();
        assertEquals(List.of("later"), next(receiving.createDurableConsumer(topic, "d"), 1));
    }

    @Test
    void largeMessagesTakeEffectAtTheCommitAndNotAfterARollback() throws Exception {
        Queue queue = queue();
        Session session = transacted();
        send(session, queue, LARGE_TEXTS);
        session.rollback();
        send(session, queue, LARGE_TEXTS);
        assertEquals(0, router.depth(queue));
        session.commit();
        assertEquals(LARGE_TEXTS.size(), router.depth(queue));
        assertTrue(LARGE_TEXTS.equals(remaining(queue)));
    }

    @Test
    void aLargeCommitThatWouldOverfillAQueueSendsNothing() throws Exception {
        Queue small = queue(Map.of("max_messages", LARGE_TEXTS.size() - 1));
        Session session = transacted();
        send(session, small, LARGE_TEXTS);
        String cause = assertThrows(JMSException.class, session::commit).getMessage();
        assertTrue(cause.contains("is full"), cause);
        assertEquals(0, router.depth(small));
    }

    @Test
    void aSubscriberOnTheSameConnectionGetsAllOfALargeCommit() throws Exception {
        Topic topic = topic();
        Connection connection = connect();
        BlockingQueue<String> heard = listen(connection.createSession().createConsumer(topic));
        Session session = connection.createSession(Session.SESSION_TRANSACTED);
        send(session, topic, LARGE_TEXTS);
        session.commit();
        assertTrue(LARGE_TEXTS.equals(Await.items(heard, LARGE_TEXTS.size())));
    }

    @Test
    void aSubscriberOfTheCommittingSessionDoesNotDeadlockTheCommit() throws Exception {
        Topic topic = topic();
        Session session = transacted("jms.prefetchPolicy.all=1");
        MessageConsumer subscriber = session.createConsumer(topic);
        List<String> texts = Collections.nCopies(3 * LARGE_TEXTS.size(), LARGE_TEXTS.get(0));
        send(session, topic, texts);
        session.commit();
        assertTrue(texts.equals(next(subscriber, texts.size())));
    }

    @Test
    void aMessageThatSitsInATransactionPastTheAckTimeoutGoesToAnotherConsumer() throws Exception {
        Queue queue = queue(Map.of("ack_timeout_ms", 300));
        Queue results = queue();
        publish(queue, "slow");
        Session stuck = transacted(NO_PREFETCH);
        next(stuck.createConsumer(queue));
        send(stuck, results, "too late");
        Message again = next(session().createConsumer(queue));
        assertEquals("slow", text(again));
        assertEquals(2, deliveryCount(again));
        String cause = assertThrows(JMSException.class, stuck::commit).getMessage();
        assertTrue(cause.contains("ack-timeout"), cause);
        assertEquals(List.of(), remaining(results));
    }
}
