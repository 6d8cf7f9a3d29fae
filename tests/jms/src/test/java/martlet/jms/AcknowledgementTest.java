package martlet.jms;

import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.listener;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The acknowledgement modes of a session that is not transacted. */
class AcknowledgementTest extends JmsFixture {
    /** Qpid's own mode, in which {@code acknowledge} covers one message. */
    private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

    private Queue queue;

    @BeforeEach
    void fillQueue() throws Exception {
        queue = queue();
        publish(queue, "one", "two", "three");
    }

    @Test
    void recoverRepeatsWhatWasReceivedSinceTheLastAcknowledgement() throws Exception {
        try (Session session = connect().createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = session.createConsumer(queue);
            next(consumer).acknowledge();
            next(consumer);
            session.recover();

            Message repeated = next(consumer);
            assertEquals("two", text(repeated));
            assertEquals(2, deliveryCount(repeated));
            Message fresh = next(consumer);
            assertFalse(fresh.getJMSRedelivered());
            fresh.acknowledge();
        }
        assertEquals(List.of(), remaining(queue));
    }

    @Test
    void aMessageCanBeAcknowledgedAfterItsConsumerHasClosed() throws Exception {
        try (Session session = connect().createSession(Session.CLIENT_ACKNOWLEDGE)) {
            MessageConsumer consumer = session.createConsumer(queue);
            Message message = next(consumer);
            consumer.close();
            message.acknowledge();
        }
        assertEquals(List.of("two", "three"), remaining(queue));
    }

    @Test
    void dupsOkAcknowledgesAllThatWasReceived() throws Exception {
        try (Session session = connect().createSession(Session.DUPS_OK_ACKNOWLEDGE)) {
            next(session.createConsumer(queue), 2);
        }
        assertEquals(List.of("three"), remaining(queue));
    }

    @Test
    void anIndividualAcknowledgementLeavesEarlierMessages() throws Exception {
        try (Session session = connect().createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            MessageConsumer consumer = session.createConsumer(queue);
            next(consumer);
            next(consumer).acknowledge();
        }
        assertEquals(List.of("one", "three"), remaining(queue));
    }

    @Test
    void aListenerThatThrowsGetsTheMessageAgain() throws Exception {
        BlockingQueue<String> heard = new LinkedBlockingQueue<>();
        AtomicBoolean hasThrown = new AtomicBoolean();
        session().createConsumer(queue, "position = 0").setMessageListener(listener(message -> {
            heard.add(text(message));
            if (!hasThrown.getAndSet(true)) {
                throw new JMSException("not this time");
            }
        }));
        assertEquals(List.of("one", "one"), Await.items(heard, 2));
    }
}
