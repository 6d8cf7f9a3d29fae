package martlet.jms;

import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Waiting for what happens in another thread or process. */
final class Await {
    /** Only a test that is failing ever waits this long. */
    static final Duration PATIENCE = Duration.ofSeconds(Long.getLong("patience.seconds", 60));

    private Await() {}

    static void until(String what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            assertTrue(System.nanoTime() - start < PATIENCE.toNanos(), "it never happened that " + what);
            Thread.sleep(10);
        }
    }

    /** Takes the next {@code count} items that another thread adds. */
    static <T> List<T> items(BlockingQueue<T> queue, int count) throws InterruptedException {
        List<T> items = new ArrayList<>();
        while (items.size() < count) {
            T item = queue.poll(PATIENCE.toMillis(), TimeUnit.MILLISECONDS);
            assertNotNull(item, "only " + items.size() + " of " + count + " came");
            items.add(item);
        }
        return items;
    }
}
