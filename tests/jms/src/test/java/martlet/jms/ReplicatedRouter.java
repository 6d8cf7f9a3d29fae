package martlet.jms;

import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;

/** Three instances of one router. Each is named after its index. */
final class ReplicatedRouter implements AutoCloseable {
    private static final int INSTANCES = 3;

    private final List<Router> instances = new ArrayList<>();

    ReplicatedRouter start() throws Exception {
        return startWith("");
    }

    ReplicatedRouter startWith(String swiftlets) throws Exception {
        StringBuilder members = new StringBuilder();
        for (int index = 0; index < INSTANCES; index++) {
            Router instance = new Router("replicated").asInstance(String.valueOf(index));
            instances.add(instance);
            members.append("<instance name='%d' hostname='%s' port='%d'/>"
                    .formatted(index, instance.address(), Router.RAFT_PORT));
        }
        for (Router instance : instances) {
            instance.withSwiftlets(swiftlets + "<swiftlet name='sys$hacontroller' password='secret'><instances>"
                    + members + "</instances></swiftlet>").launch();
        }
        leader();
        return this;
    }

    /**
     * Qpid JMS tries the instances in this order, and reconnects by itself. Without the time-out it
     * waits for ever if an instance dies just as the client restores a transaction there.
     */
    static String failoverUrl(List<Router> instances) {
        return instances.stream().map(Router::url).collect(Collectors.joining(",", "failover:(", ")"))
                + "?failover.maxReconnectDelay=100&jms.requestTimeout=30000";
    }

    String url() {
        return failoverUrl(instances);
    }

    /** Waits until the leader has two followers, so that any one instance can be spared. */
    Router leader() throws Exception {
        List<String> states = new ArrayList<>();
        Await.until("a leader had two followers", () -> {
            states.clear();
            states.addAll(states());
            return states.stream().sorted().toList().equals(List.of("follower", "follower", "leader"));
        });
        return instances.get(states.indexOf("leader"));
    }

    Router follower() throws Exception {
        return instances.get((instances.indexOf(leader()) + 1) % INSTANCES);
    }

    /** Kills the instance, and starts it again. */
    void crash(Router instance) throws IOException {
        instance.kill();
        instance.launch();
    }

    void crashAll() throws IOException {
        instances.forEach(Router::kill);
        for (Router instance : instances) {
            instance.launch();
        }
    }

    /** By index. There are none while the first instance is down, or knows no leader. */
    private List<String> states() throws InterruptedException {
        try {
            JsonElement listing = JsonParser.parseString(instances.get(0).get("instances"));
            return listing.getAsJsonObject().getAsJsonArray("instances").asList().stream()
                    .map(JsonElement::getAsJsonObject)
                    .sorted(Comparator.comparing(instance -> instance.get("name").getAsString()))
                    .map(instance -> instance.get("state").getAsString())
                    .toList();
        } catch (IOException unavailable) {
            return List.of();
        }
    }

    @Override
    public void close() throws IOException {
        for (Router instance : instances) {
            instance.close();
        }
    }
}
