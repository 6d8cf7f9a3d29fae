package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.serve;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** Qpid's failover transport, while the instances of a replicated router are killed. */
class FailoverTest extends JmsFixture {
    /** The body of the AMQP message that begins a transaction. */
    private static final String DECLARE = "\0Sw\0S1E";

    private final ReplicatedRouter replicated = new ReplicatedRouter();

    @BeforeAll
    void startInstances() throws Exception {
        replicated.start();
    }

    @AfterAll
    void removeInstances() throws Exception {
        replicated.close();
    }

    private Queue replicatedQueue() throws Exception {
        return replicated.leader().createQueue(unique("queue"), Map.of());
    }

    private Session failoverSession(int mode) throws JMSException {
        return connectTo(replicated.url(), unique("client")).createSession(mode);
    }

    /** The caller goes on working meanwhile, so that the kills fall in the middle of its requests. */
    private Future<Void> killTwoLeaders() {
        FutureTask<Void> kills = new FutureTask<>(() -> {
            replicated.crash(replicated.leader());
            replicated.crash(replicated.leader());
            replicated.leader();
            return null;
        });
        new Thread(kills).start();
        // No instance may be started once the class has removed them.
        closeLater(kills::get);
        return kills;
    }

    @Test
    void aQueueAndADurableGetEveryMessageThatWasAccepted() throws Exception {
        Queue queue = replicatedQueue();
        Topic topic = topic();
        List<BlockingQueue<String>> consumers = List.of(
                listen(failoverSession(Session.AUTO_ACKNOWLEDGE).createConsumer(queue)),
                listen(failoverSession(Session.AUTO_ACKNOWLEDGE).createDurableConsumer(topic, "news")));
        Session session = failoverSession(Session.AUTO_ACKNOWLEDGE);
        MessageProducer producer = session.createProducer(null);

        Set<String> sent = new HashSet<>();
        Future<Void> kills = killTwoLeaders();
        do {
            String text = String.valueOf(sent.size());
            producer.send(queue, session.createTextMessage(text));
            producer.send(topic, session.createTextMessage(text));
            sent.add(text);
        } while (!kills.isDone());

        for (BlockingQueue<String> heard : consumers) {
            Await.until("all had arrived", () -> Set.copyOf(heard).equals(sent));
        }
    }

    @Test
    void aTransactedMoveHappensExactlyOnce() throws Exception {
        Queue source = replicatedQueue();
        Queue target = replicatedQueue();
        Session session = failoverSession(Session.SESSION_TRANSACTED);
        send(session, source, numbers(0, 300));
        session.commit();

        MessageConsumer consumer = session.createConsumer(source);
        MessageProducer producer = session.createProducer(target);
        Future<Void> kills = killTwoLeaders();
        while (!kills.isDone() || replicated.leader().depth(source) > 0) {
            try {
                for (Message message = consumer.receive(100); message != null; message = consumer.receive(100)) {
                    producer.send(message);
                    session.commit();
                }
            } catch (JMSException interrupted) {
                // The move may or may not have been committed. If not, the message comes again.
            }
        }

        List<String> moved = drain(failoverSession(Session.AUTO_ACKNOWLEDGE).createConsumer(target));
        moved.sort(Comparator.comparing(Integer::valueOf));
        assertEquals(numbers(0, 300), moved);
    }

    @Test
    void aClientWithARequestTimeoutGoesOnWhenItIsCutOffAgainWhileItRestoresATransaction() throws Exception {
        Queue queue = queue();
        Relay first = closeLater(new Relay(router));
        Relay second = closeLater(new Relay(router).cuttingAt(DECLARE));
        String url = "failover:(%s,%s,%s)?jms.requestTimeout=3000".formatted(first.url(), second.url(), router.url());
        Connection connection = connectTo(url, null);
        connection.createSession(Session.SESSION_TRANSACTED);
        BlockingQueue<String> heard = listen(connection.createSession().createConsumer(queue));

        first.close();
        Await.until("the second connection was cut", second::isCut);
        publish(queue, "after");
        Await.until("the client had the message", () -> heard.contains("after"));
    }

    @Test
    void whatWasUnacknowledgedComesAgainMarkedAsRedelivered() throws Exception {
        Queue queue = replicatedQueue();
        Session session = failoverSession(Session.CLIENT_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(queue);
        send(session, queue, "unfinished");
        assertFalse(next(consumer).getJMSRedelivered());
        replicated.crash(replicated.leader());
        assertTrue(next(consumer).getJMSRedelivered());
    }

    @Test
    void temporaryQueuesAndSharedSubscriptionsAreRestored() throws Exception {
        Queue service = replicatedQueue();
        Topic topic = topic();
        serve(failoverSession(Session.AUTO_ACKNOWLEDGE), service);
        Session session = failoverSession(Session.AUTO_ACKNOWLEDGE);
        Queue replyTo = session.createTemporaryQueue();
        List<MessageConsumer> members = List.of(
                session.createSharedConsumer(topic, "volatile"), session.createSharedDurableConsumer(topic, "durable"));

        replicated.crash(replicated.leader());
        // The client restores its consumers before it sends anything more.
        send(session, topic, "after");
        for (MessageConsumer member : members) {
            assertEquals("after", text(next(member)));
        }
        assertEquals("PING", ask(session, service, replyTo, "ping"));
    }

    @Test
    void aClientGoesOnWhenTheFollowerThatCarriesItsConnectionIsKilled() throws Exception {
        Router follower = replicated.follower();
        String url = ReplicatedRouter.failoverUrl(List.of(follower, replicated.leader()));
        Topic topic = topic();
        Session session = connectTo(url, unique("client")).createSession();
        MessageConsumer subscriber = session.createDurableConsumer(topic, "news");
        replicated.crash(follower);
        send(session, topic, "after");
        assertEquals("after", text(next(subscriber)));
    }
}
