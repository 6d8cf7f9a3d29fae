package martlet.jms;

import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import javax.jms.Connection;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Unshared durable subscriptions. */
class DurableTest extends JmsFixture {
    private Topic topic;
    private String clientId;
    private Connection connection;
    private Session session;

    @BeforeEach
    void connectClient() throws Exception {
        topic = topic();
        clientId = unique("client");
        connection = connectAs(clientId);
        session = connection.createSession();
    }

    private Session reconnect() throws JMSException {
        connection.close();
        return connectAs(clientId).createSession();
    }

    @Test
    void aLargeBacklogWaitsForItsClient() throws Exception {
        session.createDurableConsumer(topic, "news").close();
        publish(topic, numbers(0, 12_000));
        assertEquals(numbers(0, 12_000), drain(reconnect().createDurableConsumer(topic, "news")));
    }

    @Test
    void unsubscribingDeletesTheBacklog() throws Exception {
        session.createDurableConsumer(topic, "news").close();
        publish(topic, "unwanted");
        session.unsubscribe("news");
        assertThrows(InvalidDestinationException.class, () -> session.unsubscribe("news"));
        assertEquals(List.of(), drain(session.createDurableConsumer(topic, "news")));
    }

    @Test
    void oneThatIsInUseCanBeNeitherOpenedAgainNorDeleted() throws Exception {
        MessageConsumer consumer = session.createDurableConsumer(topic, "news");
        Session other = connection.createSession();
        assertThrows(JMSException.class, () -> other.createDurableConsumer(topic, "news"));
        assertThrows(JMSException.class, () -> other.unsubscribe("news"));
        publish(topic, "still here");
        assertEquals(List.of("still here"), drain(consumer));
    }

    @Test
    void anotherSelectorOrTopicStartsAnEmptyOne() throws Exception {
        session.createDurableConsumer(topic, "news").close();
        publish(topic, "before the selector");
        try (MessageConsumer selective = session.createDurableConsumer(topic, "news", "position = 0", false)) {
            assertEquals(List.of(), drain(selective));
        }
        publish(topic, "before the move");
        Topic other = topic();
        MessageConsumer moved = session.createDurableConsumer(other, "news", "position = 0", false);
        publish(other, "selected", "not selected");
        assertEquals(List.of("selected"), drain(moved));
    }

    @Test
    void noLocalHoldsForLaterConnectionsOfTheClient() throws Exception {
        session.createDurableConsumer(topic, "news", null, true).close();
        Session later = reconnect();
        send(later, topic, "mine");
        publish(topic, "theirs");
        assertEquals(List.of("theirs"), drain(later.createDurableConsumer(topic, "news", null, true)));
    }

    static List<String> names() {
        return List.of("org.example.Shop$Listener", "Singleton$", "Az09_.-x".repeat(16));
    }

    @ParameterizedTest
    @MethodSource("names")
    void everyNameThatJmsAllowsWorks(String name) throws Exception {
        session.createDurableConsumer(topic, name).close();
        publish(topic, "kept");
        try (MessageConsumer consumer = session.createDurableConsumer(topic, name)) {
            assertEquals(List.of("kept"), drain(consumer));
        }
        session.unsubscribe(name);
    }

    @Test
    void clientsOnTwoHostsHaveADurableEach() throws Exception {
        Session north = connectAs(clientId + "@north").createSession();
        Session south = connectAs(clientId + "@south").createSession();
        north.createDurableConsumer(topic, "news").close();
        publish(topic, "for the north");
        assertEquals(List.of(), drain(south.createDurableConsumer(topic, "news")));
        assertEquals(List.of("for the north"), drain(north.createDurableConsumer(topic, "news")));
    }

    @Test
    void theRoutersNameIsNoPartOfAClientId() throws Exception {
        session.createDurableConsumer(topic, "news").close();
        publish(topic, "kept");
        connection.close();
        Session qualified = connectAs(clientId + "@" + router.name()).createSession();
        assertEquals(List.of("kept"), drain(qualified.createDurableConsumer(topic, "news")));
    }

    @Test
    void durablesOutliveAKilledRouter() throws Exception {
        session.createDurableConsumer(topic, "App$Alone").close();
        session.createSharedDurableConsumer(topic, "together").close();
        publish(topic, "kept");
        router.kill();
        router.start();

        Session after = connectAs(clientId).createSession();
        assertThrows(JMSException.class, () -> after.createSharedDurableConsumer(topic, "App$Alone"));
        assertEquals(List.of("kept"), drain(after.createDurableConsumer(topic, "App$Alone")));
        assertEquals(List.of("kept"), drain(after.createSharedDurableConsumer(topic, "together")));
    }
}
