package martlet.jms;

import static martlet.jms.Messages.listener;

import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/** Spring's listener containers. */
final class Containers {
    private Containers() {}

    static DefaultMessageListenerContainer of(ConnectionFactory factory, Destination source, Messages.Handler handler) {
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(factory);
        container.setDestination(source);
        container.setMessageListener(listener(handler));
        // Stopping waits for one receive to time out.
        container.setReceiveTimeout(100);
        // Listeners here throw on purpose.
        container.setErrorHandler(error -> {});
        return container;
    }

    /** Closing the result stops the container. */
    static AutoCloseable start(DefaultMessageListenerContainer container) {
        container.afterPropertiesSet();
        container.start();
        return container::destroy;
    }
}
