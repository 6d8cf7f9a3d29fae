package martlet.jms;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.util.ArrayList;
import java.util.Enumeration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.JMSRuntimeException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageListener;
import javax.jms.MessageProducer;
import javax.jms.QueueBrowser;
import javax.jms.Session;
import javax.jms.TextMessage;

/** Sending and receiving text messages. */
final class Messages {
    private Messages() {}

    /** What a listener does, free to throw what JMS throws. */
    interface Handler {
        void handle(Message message) throws JMSException;
    }

    static MessageListener listener(Handler handler) {
        return message -> {
            try {
                handler.handle(message);
            } catch (JMSException error) {
                throw new JMSRuntimeException(error.getMessage(), error.getErrorCode(), error);
            }
        };
    }

    /** The numbers from {@code start} up to but not including {@code end}, as text. */
    static List<String> numbers(int start, int end) {
        return IntStream.range(start, end).mapToObj(String::valueOf).toList();
    }

    static void send(Session session, Destination destination, String... texts) throws JMSException {
        send(session, destination, List.of(texts));
    }

    /** Each message has its position in the list as the property {@code position}. */
    static void send(Session session, Destination destination, List<String> texts) throws JMSException {
        try (MessageProducer producer = session.createProducer(destination)) {
            int position = 0;
            for (String text : texts) {
                Message message = session.createTextMessage(text);
                message.setIntProperty("position", position++);
                producer.send(message);
            }
        }
    }

    static String text(Message message) throws JMSException {
        return ((TextMessage) message).getText();
    }

    static int deliveryCount(Message message) throws JMSException {
        return message.getIntProperty("JMSXDeliveryCount");
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        Message message = consumer.receive(Await.PATIENCE.toMillis());
        assertNotNull(message, "no message came");
        return message;
    }

    static List<String> next(MessageConsumer consumer, int count) throws JMSException {
        List<String> texts = new ArrayList<>();
        while (texts.size() < count) {
            texts.add(text(next(consumer)));
        }
        return texts;
    }

    /**
     * Receives all that the consumer's router has for it. Qpid's {@code receiveNoWait} asks the
     * router before it returns null, so no timeout has to guess that nothing more is coming.
     */
    static List<String> drain(MessageConsumer consumer) throws JMSException {
        List<String> texts = new ArrayList<>();
        for (Message message = consumer.receiveNoWait(); message != null; message = consumer.receiveNoWait()) {
            texts.add(text(message));
        }
        return texts;
    }

    static List<String> browse(QueueBrowser browser) throws JMSException {
        try (browser) {
            List<String> texts = new ArrayList<>();
            for (Enumeration<?> messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
                texts.add(text((Message) messages.nextElement()));
            }
            return texts;
        }
    }

    /** Gives the consumer a listener, which puts the texts into the queue that is returned. */
    static BlockingQueue<String> listen(MessageConsumer consumer) throws JMSException {
        BlockingQueue<String> texts = new LinkedBlockingQueue<>();
        consumer.setMessageListener(listener(message -> texts.add(text(message))));
        return texts;
    }

    /** Answers each request to the destination with its text in capitals. */
    static void serve(Session session, Destination requests) throws JMSException {
        MessageProducer replies = session.createProducer(null);
        session.createConsumer(requests).setMessageListener(listener(request -> {
            Message reply = session.createTextMessage(text(request).toUpperCase(Locale.ROOT));
            reply.setJMSCorrelationID(request.getJMSMessageID());
            replies.send(request.getJMSReplyTo(), reply);
        }));
    }

    /** Sends a request, and returns the text of the reply that is correlated with it. */
    static String ask(Session session, Destination service, Destination replyTo, String text) throws JMSException {
        try (MessageConsumer replies = session.createConsumer(replyTo);
                MessageProducer requests = session.createProducer(service)) {
            Message request = session.createTextMessage(text);
            request.setJMSReplyTo(replyTo);
            requests.send(request);
            Message reply = next(replies);
            assertEquals(request.getJMSMessageID(), reply.getJMSCorrelationID());
            return text(reply);
        }
    }
}
