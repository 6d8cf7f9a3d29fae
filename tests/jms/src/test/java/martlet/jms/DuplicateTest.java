package martlet.jms;

import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import javax.jms.Destination;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** With {@code duplicate-window}, a sender that fails over repeats nothing. */
class DuplicateTest extends JmsFixture {
    private static final String WINDOWS = """
            <swiftlet name='sys$queuemanager'>
              <queue-controllers><queue-controller name='1' predicate='queue%' duplicate-window='600000'/></queue-controllers>
              <queues><queue name='queue'/></queues>
            </swiftlet>
            <swiftlet name='sys$topicmanager'>
              <topics><topic name='prices' duplicate-window='600000'/></topics>
            </swiftlet>
            """;

    @BeforeAll
    @Override
    void startRouter() throws Exception {
        router = new Router("home").withSwiftlets(WINDOWS);
        router.start();
    }

    private Void restart() throws Exception {
        router.kill();
        router.start();
        return null;
    }

    /**
     * Sends one message whose acknowledgement is lost. Once {@code first} has stored it in the
     * queue, {@code crash} runs, and the client sends it again to one of the other URLs.
     */
    private void sendThroughCrash(Router first, String otherUrls, String options, Destination destination,
            Queue stored, Callable<Void> crash) throws Exception {
        Relay relay = closeLater(new Relay(first));
        String url = "failover:(%s,%s)?failover.maxReconnectDelay=100%s".formatted(relay.url(), otherUrls, options);
        Session session = connectTo(url, null).createSession();
        MessageProducer producer = session.createProducer(destination);
        relay.mute();
        FutureTask<Void> sending = new FutureTask<>(() -> {
            producer.send(session.createTextMessage("once"));
            return null;
        });
        new Thread(sending).start();
        // A browser sees only what is committed.
        Await.until("the message was stored",
                () -> first.get("queues/" + stored.getQueueName() + "/messages").contains("once"));
        crash.call();
        relay.close();
        sending.get();
    }

    private static void assertHasCountedADuplicate(Router counting) throws Exception {
        String status = counting.get("status");
        assertTrue(status.contains("\"duplicate\":1"), status);
    }

    @Test
    void aRestartedRouterRecognisesTextAndUuidIds() throws Exception {
        for (String type : List.of("DEFAULT", "UUID")) {
            Queue queue = queue();
            String option = "&jms.messageIDPolicy.messageIDType=" + type;
            sendThroughCrash(router, router.url(), option, queue, queue, this::restart);
            assertEquals(List.of("once"), remaining(queue));
            assertHasCountedADuplicate(router);
        }
    }

    @Test
    void aRootTopicRecognisesARepeat() throws Exception {
        Topic topic = new JmsTopic("prices.eu");
        connectAs("first").createSession().createDurableConsumer(topic, "news").close();
        sendThroughCrash(router, router.url(), "", topic, new JmsQueue("first$news"), this::restart);
        MessageConsumer subscriber = connectAs("first").createSession().createDurableConsumer(topic, "news");
        assertEquals(List.of("once"), drain(subscriber));
        assertHasCountedADuplicate(router);
    }

    @Test
    void aNewLeaderRecognisesWhatTheOldOneAccepted() throws Exception {
        ReplicatedRouter replicated = closeLater(new ReplicatedRouter()).startWith(WINDOWS);
        Queue queue = new JmsQueue("queue");
        Router leader = replicated.leader();
        sendThroughCrash(leader, replicated.follower().url(), "", queue, queue, () -> {
            replicated.crash(leader);
            return null;
        });
        assertHasCountedADuplicate(replicated.leader());
        Session session = connectTo(replicated.url(), null).createSession();
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            assertEquals(List.of("once"), drain(consumer));
        }

        FutureTask<Void> kill = new FutureTask<>(() -> {
            replicated.crash(replicated.leader());
            replicated.leader();
            return null;
        });
        new Thread(kill).start();
        closeLater(kill::get);
        int sent = 0;
        try (MessageProducer producer = session.createProducer(queue)) {
            while (!kill.isDone()) {
                producer.send(session.createTextMessage(String.valueOf(sent++)));
            }
        }
        assertEquals(numbers(0, sent), drain(session.createConsumer(queue)));
    }

    @Test
    void equalMessagesWithIdsOfTheirOwnAllArrive() throws Exception {
        Queue queue = queue();
        Session session = transacted();
        send(session, queue, "same", "same");
        session.commit();
        assertEquals(List.of("same", "same"), remaining(queue));
    }
}
