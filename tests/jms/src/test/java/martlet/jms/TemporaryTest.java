package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.serve;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import javax.jms.Connection;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.QueueConnection;
import javax.jms.QueueRequestor;
import javax.jms.QueueSession;
import javax.jms.Session;
import javax.jms.TemporaryQueue;
import javax.jms.Topic;
import javax.jms.TopicConnection;
import javax.jms.TopicRequestor;
import javax.jms.TopicSession;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Temporary queues and topics. */
class TemporaryTest extends JmsFixture {
    private Connection owner;
    private Session session;

    @BeforeEach
    void connectOwner() throws Exception {
        owner = connect(NO_PREFETCH);
        session = owner.createSession();
    }

    @Test
    void aReplyReachesATemporaryQueueOrTopic() throws Exception {
        Queue service = queue();
        serve(session(), service);
        assertEquals("QUEUE", ask(session, service, session.createTemporaryQueue(), "queue"));
        assertEquals("TOPIC", ask(session, service, session.createTemporaryTopic(), "topic"));
    }

    @Test
    void theRequestorsOfJmsWork() throws Exception {
        Queue queue = queue();
        Topic topic = topic();
        serve(session(), queue);
        serve(session(), topic);
        QueueSession forQueues = ((QueueConnection) owner).createQueueSession(false, Session.AUTO_ACKNOWLEDGE);
        TopicSession forTopics = ((TopicConnection) owner).createTopicSession(false, Session.AUTO_ACKNOWLEDGE);
        assertEquals("HI", text(new QueueRequestor(forQueues, queue).request(session.createTextMessage("hi"))));
        assertEquals("HO", text(new TopicRequestor(forTopics, topic).request(session.createTextMessage("ho"))));
    }

    @Test
    void aQueueOutlivesItsSessionAndItsConsumers() throws Exception {
        Queue queue = session.createTemporaryQueue();
        session.createConsumer(queue).close();
        session.close();
        publish(queue, "kept");
        Session later = owner.createSession();
        assertEquals(List.of("kept"), browse(later.createBrowser(queue)));
        assertEquals(List.of("kept"), drain(later.createConsumer(queue)));
    }

    @Test
    void aQueueEndsWhenItIsDeletedOrItsConnectionCloses() throws Exception {
        TemporaryQueue deleted = session.createTemporaryQueue();
        Session sender = session();
        MessageProducer attached = sender.createProducer(new JmsQueue(session.createTemporaryQueue().getQueueName()));
        deleted.delete();
        assertThrows(InvalidDestinationException.class, () -> sender.createProducer(new JmsQueue(deleted.getQueueName())));
        owner.close();
        assertThrows(InvalidDestinationException.class, () -> attached.send(sender.createMessage()));
    }

    @Test
    void onlyItsOwnConnectionReadsAQueue() throws Exception {
        Queue disguised = new JmsQueue(session.createTemporaryQueue().getQueueName());
        assertThrows(JMSException.class, () -> session().createConsumer(disguised));
    }

    @Test
    void eachSubscriberOfATopicGetsWhatItSelects() throws Exception {
        Topic topic = session.createTemporaryTopic();
        MessageConsumer all = session.createConsumer(topic);
        MessageConsumer selective = session.createConsumer(topic, "position = 1");
        publish(topic, "first", "second");
        assertEquals(List.of("first", "second"), drain(all));
        assertEquals(List.of("second"), drain(selective));
    }

    @Test
    void aTopicHonoursNoLocal() throws Exception {
        Topic topic = session.createTemporaryTopic();
        MessageConsumer subscriber = session.createConsumer(topic, null, true);
        send(session, topic, "mine");
        publish(topic, "theirs");
        assertEquals(List.of("theirs"), drain(subscriber));
    }

    @Test
    void aTopicHonoursASharedSubscription() throws Exception {
        Topic topic = session.createTemporaryTopic();
        MessageConsumer first = session.createSharedConsumer(topic, "workers");
        MessageConsumer second = session.createSharedConsumer(topic, "workers");
        publish(topic, numbers(0, 4));
        assertEquals(numbers(0, 2), next(first, 2));
        assertEquals(numbers(2, 4), drain(second));
        assertEquals(List.of(), drain(first));
    }

    @Test
    void aTopicRefusesADurableSubscription() throws Exception {
        Topic topic = session.createTemporaryTopic();
        JMSException refusal = assertThrows(JMSException.class, () -> session.createSharedDurableConsumer(topic, "kept"));
        assertTrue(refusal.getMessage().contains("cannot have a durable"), refusal.getMessage());
    }
}
