package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.serve;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Map;
import javax.jms.ConnectionFactory;
import javax.jms.JMSSecurityException;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.TemporaryQueue;
import javax.jms.Topic;
import javax.naming.Context;
import javax.naming.NameNotFoundException;
import javax.naming.NamingException;
import org.junit.jupiter.api.Test;

/** The names that SwiftMQ's client looks up and binds, and who may log in to do so. */
class SmqpJndiTest extends SmqpFixture {
    private static final String NAMES = """
            <swiftlet name='sys$jndi'>
              <aliases><alias name='jms/Orders' map-to='orders@far'/></aliases>
              <remote-queues><remote-queue name='stock@unheard'/></remote-queues>
            </swiftlet>
            <swiftlet name='sys$topicmanager'><topics><topic name='prices'/></topics></swiftlet>
            """;

    @Test
    void aNameThatIsNotKnownFailsWithNoTimeout() {
        for (String name : List.of("missing", "missing@home", "orders@nowhere", "")) {
            assertThrows(NameNotFoundException.class, () -> lookUp(name, Object.class), name);
        }
    }

    @Test
    void aliasesRemoteQueuesAndAnotherRoutersNamesAreFoundAndWork() throws Exception {
        Router far = closeLater(new Router("far")).withSwiftlets(SwiftMq.queues("orders")).start();
        String url = closeLater(new Router("near")).withSwiftlets(NAMES).dialling(far).start().smqpUrl();
        assertEquals("prices", SwiftMq.lookUp(url, "prices", Topic.class).getTopicName());
        assertEquals("stock@unheard", SwiftMq.lookUp(url, "stock@unheard", Queue.class).getQueueName());
        Await.until("the other router's names were known", () -> isBound(url, "orders"));
        for (String name : List.of("orders", "orders@far", "jms/Orders")) {
            assertEquals("orders@far", SwiftMq.lookUp(url, name, Queue.class).getQueueName());
        }
        Queue orders = SwiftMq.lookUp(url, "orders", Queue.class);
        serve(sessionOf(connect(SwiftMq.lookUp(url, "main@far", ConnectionFactory.class), null),
                Session.AUTO_ACKNOWLEDGE), orders);
        Session near = sessionOf(connect(SwiftMq.lookUp(url, "main@near", ConnectionFactory.class), null),
                Session.AUTO_ACKNOWLEDGE);
        assertEquals("HELLO", ask(near, orders, near.createTemporaryQueue(), "hello"));
        far.createQueue("later", Map.of());
        Await.until("a new queue was known", () -> isBound(url, "later@far"));
    }

    private static boolean isBound(String url, String name) throws NamingException {
        try {
            return SwiftMq.lookUp(url, name, Object.class) != null;
        } catch (NameNotFoundException unknown) {
            return false;
        }
    }

    @Test
    void aTemporaryQueueHasItsNameUntilItIsUnboundOrDeleted() throws Exception {
        Session session = smqpSession();
        TemporaryQueue replies = session.createTemporaryQueue();
        Context context = SwiftMq.context(router.smqpUrl());
        context.bind("first", replies);
        assertThrows(NamingException.class, () -> context.bind("first", session.createTemporaryQueue()));
        context.rebind("second", replies);
        assertFalse(isBound(router.smqpUrl(), "first"));
        send(smqpSession(), lookUp("second", Queue.class), "hello");
        try (MessageConsumer consumer = session.createConsumer(replies)) {
            assertEquals(List.of("hello"), next(consumer, 1));
        }
        context.unbind("second");
        context.bind("third", replies);
        assertFalse(isBound(router.smqpUrl(), "second"));
        replies.delete();
        assertFalse(isBound(router.smqpUrl(), "third"));
        context.close();
    }

    @Test
    void aUserNeedsItsPasswordAndItsGrantsAndAHashIsOfNoUse() throws Exception {
        Router guarded = closeLater(new Router("guarded")).withSwiftlets(SwiftMq.queues("open", "closed") + """
                <swiftlet name='sys$authentication' authentication-enabled='true'>
                  <groups><group name='tills'><queue-grants><queue-grant name='open'/></queue-grants></group></groups>
                  <users>
                    <user name='till' group='tills' password='secret'/>
                    <user name='hashed' group='tills'
                          password-hash='$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHRzYWx0$YWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWFhYWE'/>
                  </users>
                </swiftlet>
                """).start();
        String url = guarded.smqpUrl().replace("//", "//till:secret@");
        ConnectionFactory factory = SwiftMq.lookUp(url, "ConnectionFactory", ConnectionFactory.class);
        assertThrows(JMSSecurityException.class, factory::createConnection);
        assertThrows(JMSSecurityException.class, () -> factory.createConnection("till", "wrong"));
        assertThrows(JMSSecurityException.class, () -> factory.createConnection("hashed", "secret"));
        assertTrue(guarded.log().contains("has only a password-hash"), guarded.log());
        Session session = sessionOf(closeLater(factory.createConnection("till", "secret")), Session.AUTO_ACKNOWLEDGE);
        send(session, session.createQueue("open"), "allowed");
        assertThrows(JMSSecurityException.class, () -> session.createProducer(session.createQueue("closed")));
        assertThrows(JMSSecurityException.class, () -> session.createConsumer(session.createQueue("closed")));
        Context context = SwiftMq.context(url);
        assertThrows(NamingException.class, () -> context.bind("name", session.createTemporaryQueue()));
        context.close();
    }
}
