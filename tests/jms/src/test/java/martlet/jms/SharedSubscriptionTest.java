package martlet.jms;

import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.Topic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Subscriptions whose messages are divided among several consumers. */
class SharedSubscriptionTest extends JmsFixture {
    enum Kind {
        DURABLE,
        DURABLE_WITH_CLIENT_ID,
        VOLATILE,
        VOLATILE_WITH_CLIENT_ID;

        boolean isDurable() {
            return this == DURABLE || this == DURABLE_WITH_CLIENT_ID;
        }

        boolean hasClientId() {
            return this == DURABLE_WITH_CLIENT_ID || this == VOLATILE_WITH_CLIENT_ID;
        }
    }

    private Topic topic;
    private String name;
    private Connection withClientId;

    @BeforeEach
    void chooseNames() throws Exception {
        topic = topic();
        name = unique("workers");
        withClientId = connect(factory(NO_PREFETCH), unique("client"));
    }

    /** A client id belongs to one connection. Without one, each member has a connection of its own. */
    private MessageConsumer join(Kind kind, String selector) throws JMSException {
        Session session = kind.hasClientId() ? withClientId.createSession() : session(NO_PREFETCH);
        return kind.isDurable()
                ? session.createSharedDurableConsumer(topic, name, selector)
                : session.createSharedConsumer(topic, name, selector);
    }

    @ParameterizedTest
    @EnumSource
    void eachMessageGoesToOneMember(Kind kind) throws Exception {
        MessageConsumer first = join(kind, null);
        MessageConsumer second = join(kind, null);
        publish(topic, numbers(0, 6));
        assertEquals(numbers(0, 2), next(first, 2));
        assertEquals(numbers(2, 4), next(second, 2));
        first.close();
        assertEquals(numbers(4, 6), drain(second));
    }

    @ParameterizedTest
    @EnumSource
    void onlyADurableOneOutlivesItsLastMember(Kind kind) throws Exception {
        join(kind, null).close();
        publish(topic, "meanwhile");
        assertEquals(kind.isDurable() ? List.of("meanwhile") : List.of(), drain(join(kind, null)));
    }

    @ParameterizedTest
    @EnumSource
    void anotherSelectorIsRefusedWhileItHasAMember(Kind kind) throws Exception {
        MessageConsumer member = join(kind, null);
        publish(topic, "kept");
        assertThrows(JMSException.class, () -> join(kind, "position > 0"));
        assertEquals(List.of("kept"), drain(member));
    }

    @ParameterizedTest
    @EnumSource(names = {"DURABLE", "DURABLE_WITH_CLIENT_ID"})
    void aDurableOneCanBeDeletedOnlyOnceItHasNoMember(Kind kind) throws Exception {
        Session session = kind.hasClientId() ? withClientId.createSession() : session();
        try (MessageConsumer member = join(kind, null)) {
            publish(topic, "read", "unread");
            assertThrows(JMSException.class, () -> session.unsubscribe(name));
            assertEquals("read", text(next(member)));
        }
        session.unsubscribe(name);
        assertEquals(List.of(), drain(join(kind, null)));
    }

    @Test
    void aDurableAndAVolatileOneMayHaveTheSameName() throws Exception {
        List<MessageConsumer> members = List.of(join(Kind.DURABLE, null), join(Kind.VOLATILE, null));
        publish(topic, "for both");
        for (MessageConsumer member : members) {
            assertEquals(List.of("for both"), drain(member));
        }
    }

    @Test
    void itCannotTakeTheNameOfAnIdleUnsharedDurable() throws Exception {
        Session session = withClientId.createSession();
        session.createDurableConsumer(topic, name).close();
        publish(topic, "kept");
        assertThrows(JMSException.class, () -> session.createSharedDurableConsumer(topic, name));
        assertThrows(JMSException.class, () -> session.createSharedDurableConsumer(topic(), name));
        assertEquals(List.of("kept"), drain(session.createDurableConsumer(topic, name)));
    }

    @Test
    void anUnsharedDurableCannotTakeTheNameOfAnIdleOne() throws Exception {
        Session session = withClientId.createSession();
        session.createSharedDurableConsumer(topic, name).close();
        publish(topic, "kept");
        assertThrows(JMSException.class, () -> session.createDurableConsumer(topic, name));
        assertThrows(JMSException.class, () -> session.createDurableConsumer(topic(), name));
        assertEquals(List.of("kept"), drain(session.createSharedDurableConsumer(topic, name)));
    }

    @Test
    void whatAMemberLeavesUnacknowledgedGoesToAnother() throws Exception {
        MessageConsumer stayer = join(Kind.VOLATILE, null);
        try (Connection leaver = connect()) {
            MessageConsumer member = leaver.createSession(Session.CLIENT_ACKNOWLEDGE).createSharedConsumer(topic, name);
            publish(topic, "unfinished");
            next(member);
        }
        assertTrue(next(stayer).getJMSRedelivered());
    }
}
