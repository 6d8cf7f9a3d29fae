package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.swiftmq.jms.QueueImpl;
import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** JMS clients on the three members of a cluster. */
class ClusterTest extends SmqpFixture {
    private static final String QUEUES = """
            <swiftlet name='sys$queuemanager'>
              <queues><queue name='local'/></queues>
              <clustered-queues><clustered-queue name='work'>
                <queue-bindings><queue-binding name='local'/></queue-bindings>
              </clustered-queue></clustered-queues>
            </swiftlet>
            """;

    /** One delivery of a job. */
    private record Done(String worker, String job, boolean isRedelivered) {}

    private final List<Router> members = new ArrayList<>();
    private final Queue<Done> done = new ConcurrentLinkedQueue<>();

    @BeforeAll
    void startMembers() throws Exception {
        for (String name : List.of("a", "b", "c")) {
            Router member = new Router(name).inCluster("test").withMqtt().withSwiftlets(QUEUES);
            members.forEach(member::dialling);
            members.add(member.start());
        }
        for (Router member : members) {
            Await.until("all were members", () -> member.get("status").split("\"is_reachable\":true").length == 3);
        }
    }

    @AfterAll
    void removeMembers() throws Exception {
        for (Router member : members) {
            member.close();
        }
    }

    private Connection overSmqp(Router member, String clientId) throws Exception {
        return connect(SwiftMq.lookUp(member.smqpUrl(), "ConnectionFactory", ConnectionFactory.class), clientId);
    }

    private void work(String worker, MessageConsumer consumer, long millisPerJob) throws Exception {
        consumer.setMessageListener(Messages.listener(message -> {
            try {
                Thread.sleep(millisPerJob);
            } catch (InterruptedException stopped) {
                Thread.currentThread().interrupt();
            }
            done.add(new Done(worker, text(message), message.getJMSRedelivered()));
        }));
    }

    /** Runs a program that prints each job on a line. */
    private void work(String worker, ProcessBuilder program) throws IOException {
        Process process = program.redirectError(Redirect.DISCARD).start();
        closeLater((AutoCloseable) process::destroyForcibly);
        new Thread(() -> process.inputReader().lines().forEach(job -> done.add(new Done(worker, job, false)))).start();
    }

    private Map<String, Long> awaitJobs(int count) throws Exception {
        Await.until("every job was done", () -> done.stream().map(Done::job).distinct().count() == count);
        List<String> unmarked = done.stream().filter(one -> !one.isRedelivered).map(Done::job).toList();
        assertEquals(unmarked.size(), unmarked.stream().distinct().count(), "a job came twice with no mark");
        Map<String, Long> counts = done.stream().collect(Collectors.groupingBy(Done::worker, Collectors.counting()));
        done.clear();
        return counts;
    }

    @Test
    void workersOfEveryProtocolShareOneStreamAndASlowOneGetsLess() throws Exception {
        String share = "$share/workers/jobs";
        Router a = members.get(0);
        Router b = members.get(1);
        Router c = members.get(2);
        work("mqtt", new ProcessBuilder(
                "mosquitto_sub", "-h", a.address(), "-p", "" + Router.MQTT_PORT, "-q", "1", "-t", share));
        work("grpc", b.command("sub", "--queue", share, "--prefetch", "20"));
        Session amqp = connectTo(c.url() + "?jms.prefetchPolicy.all=20", null).createSession();
        work("amqp", amqp.createConsumer(new JmsQueue(share)), 0);
        work("smqp", sessionOf(overSmqp(b, null), Session.AUTO_ACKNOWLEDGE).createConsumer(new QueueImpl(share)), 0);
        Session slow = connectTo(a.url() + "?jms.prefetchPolicy.all=1", null).createSession();
        work("slow", slow.createConsumer(new JmsQueue(share)), 500);
        Await.until("the two programs had joined", () ->
                a.get("clients").contains("MQTT") && b.get("clients").contains("gRPC"));

        int each = 2000;
        for (int index = 0; index < 3; index++) {
            Session session = connectTo(members.get(index).url(), null).createSession(Session.SESSION_TRANSACTED);
            send(session, new JmsTopic("jobs"), numbers(index * each, (index + 1) * each));
            session.commit();
        }
        Map<String, Long> counts = awaitJobs(3 * each);
        for (String worker : List.of("mqtt", "grpc", "amqp", "smqp")) {
            assertTrue(counts.getOrDefault(worker, 0L) > counts.getOrDefault("slow", 0L), counts.toString());
        }
    }

    @Test
    void aSharedDurableHasOneCopyInTheClusterAndAWorkerThatDiesLosesNothing() throws Exception {
        Topic topic = topic();
        Connection dying = connectTo(members.get(0).url() + "?jms.prefetchPolicy.all=10", null);
        MessageConsumer holder = dying.createSession(Session.CLIENT_ACKNOWLEDGE).createSharedDurableConsumer(topic, "w");
        send(sessionOn(members.get(1)), topic, numbers(0, 100));
        done.add(new Done("dying", text(next(holder)), false));
        dying.close();
        work("other", sessionOn(members.get(2)).createSharedDurableConsumer(topic, "w"), 0);
        Await.until("the other had them all", () -> done.size() == 101);
        assertEquals(Map.of("dying", 1L, "other", 100L), awaitJobs(100));
    }

    @Test
    void aDurableFollowsItsClientFromMemberToMemberAndFromAmqpToSmqp() throws Exception {
        Topic topic = topic();
        try (Connection first = connectTo(members.get(0).url(), "roamer")) {
            first.createSession().createDurableSubscriber(topic, "d");
        }
        send(sessionOn(members.get(2)), topic, numbers(0, 20));
        try (Connection second = connectTo(members.get(1).url() + "?" + NO_PREFETCH, "roamer")) {
            assertEquals(numbers(0, 10), next(second.createSession().createDurableSubscriber(topic, "d"), 10));
        }
        Session third = sessionOf(overSmqp(members.get(2), "roamer"), Session.AUTO_ACKNOWLEDGE);
        Topic same = new com.swiftmq.jms.TopicImpl(topic.getTopicName());
        assertEquals(numbers(10, 20), next(third.createDurableSubscriber(same, "d"), 10));
    }

    @Test
    void swiftMqsClientLooksUpAClusteredQueueAndReadsWhatWasSentElsewhere() throws Exception {
        javax.jms.Queue queue = SwiftMq.lookUp(members.get(0).smqpUrl(), "work", javax.jms.Queue.class);
        send(sessionOf(overSmqp(members.get(0), null), Session.AUTO_ACKNOWLEDGE), queue, numbers(0, 50));
        MessageConsumer consumer = sessionOf(overSmqp(members.get(1), null), Session.AUTO_ACKNOWLEDGE).createConsumer(queue);
        assertEquals(numbers(0, 50), next(consumer, 50));
    }
}
