package martlet.jms;

import java.util.Hashtable;
import java.util.Map;
import javax.naming.Context;
import javax.naming.InitialContext;
import javax.naming.NamingException;

/** Reaching a router as an application of SwiftMQ does: through JNDI, with nothing but its URL. */
final class SwiftMq {
    private SwiftMq() {}

    static Context context(String url) throws NamingException {
        return new InitialContext(new Hashtable<>(Map.of(
                Context.INITIAL_CONTEXT_FACTORY, "com.swiftmq.jndi.InitialContextFactoryImpl",
                Context.PROVIDER_URL, url)));
    }

    static <T> T lookUp(String url, String name, Class<T> type) throws NamingException {
        Context context = context(url);
        try {
            return type.cast(context.lookup(name));
        } finally {
            context.close();
        }
    }

    /** The {@code sys$queuemanager} of a router with these queues. */
    static String queues(String... names) {
        StringBuilder queues = new StringBuilder();
        for (String name : names) {
            queues.append("<queue name='").append(name).append("'/>");
        }
        return "<swiftlet name='sys$queuemanager'><queues>" + queues + "</queues></swiftlet>";
    }
}
