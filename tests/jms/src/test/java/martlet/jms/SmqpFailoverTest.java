package martlet.jms;

import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

/** SwiftMQ's client reconnects by itself, and repeats the request that had no reply. */
class SmqpFailoverTest extends SmqpFixture {
    private static final int KILLS = 3;
    /** How many messages are sent between two kills, at least. */
    private static final int STRETCH = 100;

    @Test
    void sendsAndCommitsTakeEffectOnceThroughChangesOfLeader() throws Exception {
        ReplicatedRouter group = closeLater(new ReplicatedRouter()).startWith(SwiftMq.queues("plain", "transacted"));
        ConnectionFactory factory = SwiftMq.lookUp(group.leader().smqpUrl(), "Reconnecting", ConnectionFactory.class);
        AtomicBoolean isOver = new AtomicBoolean();
        Map<String, AtomicInteger> counts = Map.of("plain", new AtomicInteger(), "transacted", new AtomicInteger());
        List<FutureTask<Void>> senders = new ArrayList<>();
        for (String queue : counts.keySet()) {
            Session session = connect(factory, null).createSession(queue.equals("transacted"), Session.AUTO_ACKNOWLEDGE);
            senders.add(new FutureTask<>(() -> sendUntil(isOver, session, queue, counts.get(queue))));
            new Thread(senders.get(senders.size() - 1)).start();
        }
        for (int kill = 0; kill <= KILLS; kill++) {
            for (AtomicInteger count : counts.values()) {
                int wanted = count.get() + STRETCH;
                Await.until("the senders went on", () -> count.get() >= wanted);
            }
            if (kill < KILLS) {
                group.crash(group.leader());
            }
        }
        isOver.set(true);
        for (FutureTask<Void> sender : senders) {
            sender.get();
        }
        // Qpid JMS reads them, since SwiftMQ's client would hide a duplicate.
        Session reading = connectTo(group.url(), null).createSession();
        for (String queue : counts.keySet()) {
            assertEquals(numbers(0, counts.get(queue).get()), Messages.drain(reading.createConsumer(new JmsQueue(queue))));
        }
    }

    private static Void sendUntil(AtomicBoolean isOver, Session session, String queue, AtomicInteger count)
            throws JMSException {
        MessageProducer producer = session.createProducer(session.createQueue(queue));
        while (!isOver.get()) {
            producer.send(session.createTextMessage(count.toString()));
            if (session.getTransacted()) {
                session.commit();
            }
            count.incrementAndGet();
        }
        return null;
    }

    @Test
    void aDurablesListenerGoesOnAfterARestart() throws Exception {
        Router single = closeLater(new Router("single")).start();
        ConnectionFactory factory = SwiftMq.lookUp(single.smqpUrl(), "Reconnecting", ConnectionFactory.class);
        Session session = sessionOf(connect(factory, "shop"), Session.AUTO_ACKNOWLEDGE);
        BlockingQueue<String> heard = listen(session.createDurableSubscriber(session.createTopic("prices"), "d"));
        single.kill();
        single.start();
        Session sending = sessionOn(single);
        send(sending, sending.createTopic("prices"), "after");
        assertEquals(List.of("after"), Await.items(heard, 1));
    }
}
