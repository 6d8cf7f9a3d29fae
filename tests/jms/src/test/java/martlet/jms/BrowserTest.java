package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import javax.jms.Queue;
import javax.jms.Session;
import org.junit.jupiter.api.Test;

/** Looking at a queue without consuming from it. */
class BrowserTest extends JmsFixture {
    @Test
    void anEmptyQueueShowsNothing() throws Exception {
        assertEquals(List.of(), browse(session().createBrowser(queue())));
    }

    @Test
    void browsingShowsEverythingAndChangesNothing() throws Exception {
        Queue queue = queue();
        publish(queue, numbers(0, 2500));
        Session session = session();
        assertEquals(numbers(0, 2500), browse(session.createBrowser(queue)));
        assertEquals(numbers(0, 2500), browse(session.createBrowser(queue)));
        assertEquals(1, deliveryCount(next(session.createConsumer(queue))));
    }

    @Test
    void aSelectorAppliesInEveryKindOfSession() throws Exception {
        Queue queue = queue();
        publish(queue, numbers(0, 8));
        for (Session session : List.of(session(), session(NO_PREFETCH), transacted())) {
            assertEquals(numbers(2, 5), browse(session.createBrowser(queue, "position BETWEEN 2 AND 4")));
        }
    }

    @Test
    void aMessageThatWasRolledBackIsShownInItsPlace() throws Exception {
        Queue queue = queue();
        publish(queue, "first", "second");
        try (Session session = transacted()) {
            next(session.createConsumer(queue));
        }
        assertEquals(List.of("first", "second"), browse(session().createBrowser(queue)));
    }
}
