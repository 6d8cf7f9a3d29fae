package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.serve;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.JsonParser;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Random;
import javax.jms.Destination;
import javax.jms.JMSContext;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Clients on two linked routers. */
class NetworkTest extends JmsFixture {
    private Router far;

    @BeforeAll
    void linkAnotherRouter() throws Exception {
        far = new Router("far").dialling(router);
        far.start();
        router.awaitRouter(far);
        far.awaitRouter(router);
    }

    @AfterAll
    void removeTheOtherRouter() throws Exception {
        far.close();
    }

    private Queue farQueue() throws Exception {
        return far.createQueue(unique("queue"), Map.of());
    }

    private static Queue on(Router where, Queue queue) throws JMSException {
        return new JmsQueue(queue.getQueueName() + "@" + where.name());
    }

    /** The address, from this router, of a service on the other. */
    private Queue farService() throws Exception {
        Queue requests = farQueue();
        serve(sessionOn(far), requests);
        return on(far, requests);
    }

    @Test
    void aTopicReachesASubscriberOnTheOtherRouter() throws Exception {
        Topic topic = topic();
        MessageConsumer subscriber = sessionOn(far).createConsumer(topic, "JMSXGroupID = 'wanted'");
        router.awaitSubscriber(far, topic.getTopicName());
        try (JMSContext context = factory().createContext()) {
            for (String group : List.of("other", "wanted")) {
                context.createProducer().setProperty("JMSXGroupID", group).send(topic, group);
            }
        }
        assertEquals("wanted", text(next(subscriber)));
    }

    @Test
    void onlyACommittedSendCrosses() throws Exception {
        Queue queue = farQueue();
        Session session = transacted();
        send(session, on(far, queue), "withdrawn");
        session.rollback();
        send(session, on(far, queue), "confirmed");
        session.commit();
        assertEquals("confirmed", text(next(sessionOn(far).createConsumer(queue))));
    }

    @Test
    void aReplyComesBackToEveryKindOfQueueAndToATemporaryTopic() throws Exception {
        Queue service = farService();
        Session session = session();
        for (Destination replyTo :
                List.of(queue(), on(router, queue()), session.createTemporaryQueue(), session.createTemporaryTopic())) {
            assertEquals("PING", ask(session, service, replyTo, "ping"), replyTo.toString());
        }
    }

    @Test
    void aReplyComesBackToAQueueFromTheNameDirectory() throws Exception {
        String name = queue().getQueueName();
        Queue replyTo = (Queue) router.nameDirectory().lookup(name);
        assertEquals("PING", ask(session(), farService(), replyTo, "ping"));
    }

    @Test
    void aReplyPassesByAQueueOfTheSameNameOnTheServicesRouter() throws Exception {
        Queue replyTo = queue();
        far.createQueue(replyTo.getQueueName(), Map.of());
        assertEquals("PING", ask(session(), farService(), replyTo, "ping"));
    }

    @Test
    void aReplyToARequestOnATopicComesBack() throws Exception {
        Topic topic = topic();
        serve(sessionOn(far), topic);
        router.awaitSubscriber(far, topic.getTopicName());
        assertEquals("PING", ask(session(), topic, queue(), "ping"));
    }

    @Test
    void aReplyQueueThatTheSendersRouterLacksIsLookedForOnTheServices() throws Exception {
        Queue replyTo = farQueue();
        try (JMSContext context = factory().createContext()) {
            context.createProducer().setJMSReplyTo(replyTo).send(farService(), "ping");
        }
        assertEquals("PING", text(next(sessionOn(far).createConsumer(replyTo))));
    }

    @Test
    void aMapThatIsOverTheSizeLimitAsJsonCrossesAndReachesGrpc() throws Exception {
        Queue queue = farQueue();
        byte[] scan = new byte[8 << 20];
        new Random(8).nextBytes(scan);
        try (JMSContext context = factory().createContext()) {
            context.createProducer().send(on(far, queue), Map.<String, Object>of("scan", scan));
        }
        String json = far.run("sub", "--queue", queue.getQueueName(), "--count", "1");
        String encoded = JsonParser.parseString(json).getAsJsonObject().get("scan").getAsString();
        assertArrayEquals(scan, Base64.getDecoder().decode(encoded));
    }
}
