package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import javax.jms.DeliveryMode;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.QueueBrowser;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.Test;

/** Acknowledging, transactions, subscriptions, browsers and schedules of SwiftMQ's client. */
class SmqpSessionTest extends SmqpFixture {
    @Test
    void aRecoverOrARollbackMarksOnlyTheMessagesThatWereReceived() throws Exception {
        for (int mode : List.of(Session.CLIENT_ACKNOWLEDGE, Session.SESSION_TRANSACTED)) {
            Queue queue = smqpQueue();
            publish(overAmqp(queue), numbers(0, 3));
            Session session = smqpSession(mode);
            MessageConsumer consumer = session.createConsumer(queue);
            next(consumer, 2);
            if (session.getTransacted()) {
                session.rollback();
            } else {
                session.recover();
            }
            List<Message> again = List.of(next(consumer), next(consumer), next(consumer));
            assertEquals(List.of(2, 2, 1),
                    List.of(deliveryCount(again.get(0)), deliveryCount(again.get(1)), deliveryCount(again.get(2))));
            if (session.getTransacted()) {
                session.commit();
            } else {
                again.get(0).acknowledge();
            }
            assertEquals(0, depth(queue));
        }
    }

    @Test
    void manyMessagesPassThroughSeveralWindowsInOrder() throws Exception {
        Queue queue = smqpQueue();
        Session sending = smqpSession(Session.SESSION_TRANSACTED);
        send(sending, queue, numbers(0, 20_000));
        sending.commit();
        Session session = smqpSession();
        assertEquals(numbers(0, 20_000), next(session.createConsumer(queue), 20_000));
        session.close();
        assertEquals(0, depth(queue));
    }

    @Test
    void oneThreadCanSendPastFlowControlBeforeItReceives() throws Exception {
        Session session = smqpSession();
        Topic topic = session.createTopic(unique("topic"));
        MessageConsumer consumer = session.createConsumer(topic);
        MessageProducer producer = session.createProducer(topic);
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        for (String text : numbers(0, 30_000)) {
            producer.send(session.createTextMessage(text));
        }
        assertEquals(numbers(0, 30_000), next(consumer, 30_000));
    }

    @Test
    void afterAFailedCommitNothingCommitsUntilARollbackAndNoMessageIsHidden() throws Exception {
        Queue in = smqpQueue();
        Queue full = smqpQueue(Map.of("max_messages", 1));
        publish(overAmqp(in), "work");
        Session session = smqpSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(in);
        next(consumer);
        send(session, full, "a", "b");
        assertTrue(assertThrows(JMSException.class, session::commit).getMessage().contains("is full"));
        assertNull(consumer.receiveNoWait());
        assertTrue(assertThrows(JMSException.class, session::commit).getMessage().contains("must roll back"));
        session.rollback();
        assertEquals(List.of("work"), next(consumer, 1));
        session.commit();
        assertEquals(List.of(0L, 0L), List.of(depth(in), depth(full)));
    }

    @Test
    void aMessageThatTimesOutInATransactionIsNotHiddenAndAcknowledgedLater() throws Exception {
        Queue queue = smqpQueue(Map.of("ack_timeout_ms", 200));
        publish(overAmqp(queue), "slow");
        Session session = smqpSession(Session.SESSION_TRANSACTED);
        next(session.createConsumer(queue));
        Session other = transacted(NO_PREFETCH);
        assertEquals("slow", text(next(other.createConsumer(overAmqp(queue)))));
        other.close();
        assertTrue(assertThrows(JMSException.class, session::commit).getMessage().contains("ack-timeout"));
        assertTrue(assertThrows(JMSException.class, session::commit).getMessage().contains("must roll back"));
        assertEquals(1, depth(queue));
    }

    @Test
    void aMessageThatIsRolledBackTooOftenBecomesADeadLetterThatSaysWhy() throws Exception {
        Queue queue = smqpQueue(Map.of("max_deliveries", 2));
        send(smqpSession(), queue, "poison");
        Session session = smqpSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(queue);
        for (int attempt = 0; attempt < 2; attempt++) {
            next(consumer);
            session.rollback();
        }
        Message letter = next(smqpSession().createConsumer(lookUp("routerdlq", Queue.class)));
        assertEquals(List.of("poison", "max-deliveries", 0),
                List.of(text(letter), letter.getStringProperty("DeadLetterReason"), letter.getIntProperty("position")));
    }

    @Test
    void aDurableKeepsItsSelectedMessagesUntilItIsDeleted() throws Exception {
        String clientId = unique("client");
        Session session = sessionOf(connectOverSmqp(clientId), Session.AUTO_ACKNOWLEDGE);
        Topic topic = session.createTopic(unique("topic"));
        session.createDurableSubscriber(topic, "d", "position > 0", false).close();
        send(smqpSession(), topic, "a", "b");
        MessageConsumer durable = session.createDurableSubscriber(topic, "d", "position > 0", false);
        assertEquals(List.of("b"), next(durable, 1));
        assertTrue(assertThrows(JMSException.class, () -> connectOverSmqp(clientId)).getMessage().contains("in use"));
        session.unsubscribe("d");
        send(session, topic, "c", "d");
        assertNull(durable.receiveNoWait());
        durable.close();
        assertThrows(InvalidDestinationException.class, () -> session.unsubscribe("d"));
    }

    @Test
    void noLocalLeavesOutTheConnectionsOwnMessagesOnATemporaryTopicToo() throws Exception {
        Session own = smqpSession();
        for (Topic topic : List.of(own.createTopic(unique("topic")), own.createTemporaryTopic())) {
            MessageConsumer consumer = own.createConsumer(topic, null, true);
            send(own, topic, "own");
            send(smqpSession(), topic, "other");
            assertEquals(List.of("other"), next(consumer, 1));
        }
    }

    @Test
    void aBrowserCanBeEnumeratedTwiceAndConsumesNothing() throws Exception {
        Queue queue = smqpQueue();
        publish(overAmqp(queue), numbers(0, 5));
        QueueBrowser browser = smqpSession().createBrowser(queue, "position <> 1");
        Enumeration<?> first = browser.getEnumeration();
        assertTrue(first.hasMoreElements());
        assertEquals("0", text((Message) first.nextElement()));
        assertEquals(List.of("0", "2", "3", "4"), browse(browser));
        assertEquals(5, depth(queue));
    }

    @Test
    void aMissingQueueAndAMessageThatIsTooLargeAreRefusedAndTheSessionGoesOn() throws Exception {
        Queue queue = smqpQueue();
        Session session = smqpSession();
        Queue missing = session.createQueue("missing");
        assertThrows(InvalidDestinationException.class, () -> session.createProducer(missing));
        assertThrows(InvalidDestinationException.class, () -> session.createConsumer(missing));
        assertThrows(InvalidDestinationException.class, () -> session.createProducer(null).send(missing, session.createMessage()));
        String cause = assertThrows(JMSException.class, () -> send(session, queue, "x".repeat(11 << 20))).getMessage();
        assertTrue(cause.contains("the limit is"), cause);
        send(session, queue, "small");
        assertEquals(1, depth(queue));
    }

    @Test
    void aPropertySchedulesAMessageAndABadValueIsRefused() throws Exception {
        Queue queue = smqpQueue();
        Session session = smqpSession();
        MessageProducer producer = session.createProducer(queue);
        MessageConsumer consumer = session.createConsumer(queue);
        for (String property : List.of("JMS_Martlet_Delay", "JMS_Martlet_DeliveryTime")) {
            Message message = session.createTextMessage(property);
            message.setStringProperty(property, "soon");
            String cause = assertThrows(JMSException.class, () -> producer.send(message)).getMessage();
            assertTrue(cause.contains(property), cause);
            long due = System.currentTimeMillis() + 500;
            message.setLongProperty(property, property.endsWith("Delay") ? 500 : due);
            producer.send(message);
            assertEquals(property, text(next(consumer)));
            assertTrue(System.currentTimeMillis() >= due);
        }
    }
}
