package martlet.jms;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.io.StringReader;
import java.lang.ProcessBuilder.Redirect;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Properties;
import javax.jms.Queue;
import javax.naming.Context;
import javax.naming.InitialContext;
import org.apache.qpid.jms.JmsQueue;
import org.springframework.util.FileSystemUtils;

/** A router's settings, its files, and its process. Closing it removes them all. */
final class Router implements AutoCloseable {
    static final int RAFT_PORT = 24200;
    static final int MQTT_PORT = 24883;
    private static final int AMQP_PORT = 24672;
    private static final int SMQP_PORT = 24001;
    private static final int ADMIN_PORT = 24089;
    private static final int GRPC_PORT = 24300;
    private static final int LINK_PORT = 24100;
    private static final String BINARY =
            Objects.requireNonNull(System.getenv("MARTLET_BINARY"), "set MARTLET_BINARY, or run `make test-jms`");
    private static final HttpClient HTTP = HttpClient.newBuilder()
            .version(HttpClient.Version.HTTP_1_1)
            .proxy(HttpClient.Builder.NO_PROXY)
            .build();

    static {
        // An interrupted run must leave no router behind.
        Runtime.getRuntime().addShutdownHook(new Thread(
                () -> ProcessHandle.current().children().forEach(ProcessHandle::destroyForcibly)));
    }

    private final String name;
    private final Host host = Host.reserve();
    private final Path folder = Files.createTempDirectory("martlet-jms");
    private final List<String> arguments = new ArrayList<>();
    private String swiftlets = "";
    private String connectors = "";
    private String routingAttributes = "";
    private String amqpAttributes = "";
    private String smqpAttributes = "";
    private String smqpTls = "";
    private Process process;

    Router(String name) throws IOException {
        this.name = name;
    }

    String name() {
        return name;
    }

    String address() {
        return host.address();
    }

    String url() {
        return "amqp://" + address() + ":" + AMQP_PORT;
    }

    /** For the JNDI context of SwiftMQ's client. */
    String smqpUrl() {
        return "smqp://" + address() + ":" + SMQP_PORT;
    }

    Router withSmqpListener(String attributes) {
        smqpAttributes = attributes;
        return this;
    }

    Router withSmqpTls(String element) {
        smqpTls = element;
        return this;
    }

    Router withSwiftlets(String xml) {
        swiftlets += xml;
        return this;
    }

    /** Sets further attributes of the AMQP listener, from the next start on. */
    Router withAmqpListener(String attributes) {
        amqpAttributes = attributes;
        return this;
    }

    Router inCluster(String cluster) {
        routingAttributes = "cluster='" + cluster + "'";
        return this;
    }

    Router withMqtt() {
        return withSwiftlets("<swiftlet name='sys$mqtt'>" + listener(MQTT_PORT, "") + "</swiftlet>");
    }

    Router asInstance(String instance) {
        arguments.addAll(List.of("--instance", instance));
        return this;
    }

    Router dialling(Router other) {
        connectors += "<connector name='%s' hostname='%s' port='%d' retry-time='1000'/>"
                .formatted(other.name, other.address(), LINK_PORT);
        return this;
    }

    /** Starts the process, and does not wait for it. */
    void launch() throws IOException {
        Path file = Files.writeString(folder.resolve("routerconfig.xml"), """
                <router name='%s'>
                  <swiftlet name='sys$amqp'>%s</swiftlet>
                  <swiftlet name='sys$jms'><listeners><listener name='main' bindaddress='%s' port='%d' %s>%s
                    <connection-factories>
                      <connection-factory name='ConnectionFactory' reconnect-enabled='false'/>
                      <connection-factory name='ShowingDuplicates' duplicate-message-detection='false'/>
                      <connection-factory name='Reconnecting' reconnect-delay='100' reconnect-max-retries='600'/>
                      <connection-factory name='Patient' reconnect-delay='1000' reconnect-max-retries='60'/>
                    </connection-factories>
                  </listener></listeners></swiftlet>
                  <swiftlet name='sys$mgmt'>%s</swiftlet>
                  <swiftlet name='sys$grpc'>%s</swiftlet>
                  <swiftlet name='sys$routing' %s>%s<connectors>%s</connectors></swiftlet>
                  %s
                </router>
                """.formatted(name, listener(AMQP_PORT, amqpAttributes), address(), SMQP_PORT, smqpAttributes, smqpTls,
                        listener(ADMIN_PORT, ""), listener(GRPC_PORT, ""), routingAttributes,
                        listener(LINK_PORT, ""), connectors, swiftlets));
        List<String> command = new ArrayList<>(List.of(BINARY, "run", file.toString()));
        command.addAll(arguments);
        process = new ProcessBuilder(command)
                .redirectErrorStream(true)
                .redirectOutput(folder.resolve("log").toFile())
                .start();
    }

    private String listener(int port, String attributes) {
        return "<listeners><listener name='main' bindaddress='%s' port='%d' %s/></listeners>"
                .formatted(address(), port, attributes);
    }

    Router start() throws Exception {
        launch();
        Await.until(name + " was ready", () -> {
            boolean isRunning = process.isAlive();
            String log = log();
            assertTrue(isRunning, log);
            return log.contains("is ready");
        });
        return this;
    }

    void stop() {
        process.destroy();
        process.onExit().join();
    }

    void kill() {
        process.destroyForcibly().onExit().join();
    }

    @Override
    public void close() throws IOException {
        if (process != null) {
            kill();
        }
        FileSystemUtils.deleteRecursively(folder);
        host.close();
    }

    /** Runs a client command, such as {@code pub} or {@code sub}, and returns what it printed. */
    String run(String... words) throws Exception {
        return execute(words, "--server", address() + ":" + GRPC_PORT);
    }

    /** As {@link #run}, for a command that goes on until it is ended. */
    ProcessBuilder command(String... words) {
        List<String> command = new ArrayList<>(List.of(BINARY));
        command.addAll(List.of(words));
        command.addAll(List.of("--server", address() + ":" + GRPC_PORT));
        return new ProcessBuilder(command);
    }

    /** As {@link #run}, for a command such as {@code xa list}. */
    String administer(String... words) throws Exception {
        return execute(words, "--admin", address() + ":" + ADMIN_PORT);
    }

    /** Replaces the store with a backup of it as it is now, and starts the router again. */
    void backUpAndRestore() throws Exception {
        Path backup = folder.resolve("backup");
        administer("backup", backup.toString());
        kill();
        String restored = folder.resolve("restored").toString();
        execute(new String[] {"restore", backup.toString()}, "--data", restored);
        arguments.addAll(List.of("--data", restored));
        start();
    }

    String log() throws IOException {
        return new String(Files.readAllBytes(folder.resolve("log")), UTF_8);
    }

    private String execute(String[] words, String... options) throws Exception {
        List<String> command = new ArrayList<>(List.of(BINARY));
        command.addAll(List.of(words));
        command.addAll(List.of(options));
        Path errors = folder.resolve("errors");
        Process client = new ProcessBuilder(command).redirectError(Redirect.to(errors.toFile())).start();
        client.getOutputStream().close();
        String output = new String(client.getInputStream().readAllBytes(), UTF_8);
        assertEquals(0, client.waitFor(), Files.readString(errors));
        return output;
    }

    private HttpRequest.Builder request(String path) {
        return HttpRequest.newBuilder(URI.create("http://" + address() + ":" + ADMIN_PORT + "/api/v1/" + path));
    }

    private static String send(HttpRequest.Builder request) throws IOException, InterruptedException {
        HttpResponse<String> response = HTTP.send(request.build(), BodyHandlers.ofString());
        if (response.statusCode() >= 300) {
            throw new IOException(response + ": " + response.body());
        }
        return response.body();
    }

    /** Asks the admin API. */
    String get(String path) throws IOException, InterruptedException {
        return send(request(path));
    }

    String post(String path, Map<String, ?> body) throws IOException, InterruptedException {
        return send(request(path)
                .header("Content-Type", "application/json")
                .POST(BodyPublishers.ofString(new Gson().toJson(body))));
    }

    /** The limits are {@code max_messages} and {@code max_deliveries}. */
    Queue createQueue(String queue, Map<String, Integer> limits) throws Exception {
        Map<String, Object> body = new HashMap<>(limits);
        body.put("name", queue);
        post("queues", body);
        return new JmsQueue(queue);
    }

    private Optional<JsonObject> member(String list, String member) throws Exception {
        return JsonParser.parseString(get(list)).getAsJsonArray().asList().stream()
                .map(JsonElement::getAsJsonObject)
                .filter(object -> object.get("name").getAsString().equals(member))
                .findFirst();
    }

    /** How many messages the queue holds, unacknowledged ones included. */
    long depth(Queue queue) throws Exception {
        return describe(queue).get("depth").getAsLong();
    }

    long consumers(Queue queue) throws Exception {
        return describe(queue).get("consumers").getAsLong();
    }

    private JsonObject describe(Queue queue) throws Exception {
        return member("queues?name=" + queue.getQueueName(), queue.getQueueName()).orElseThrow();
    }

    /** The JNDI context that the router's {@code jndi.properties} gives. */
    Context nameDirectory() throws Exception {
        Properties properties = new Properties();
        properties.load(new StringReader(get("jndi")));
        return new InitialContext(properties);
    }

    /** Waits until this router can send to the other. */
    void awaitRouter(Router other) throws Exception {
        Await.until(name + " knew " + other.name, () -> member("routers", other.name).isPresent());
    }

    /** Waits until this router has heard that the other has a subscriber to the topic. */
    void awaitSubscriber(Router other, String topic) throws Exception {
        Await.until(name + " heard of the subscription to " + topic,
                () -> member("routers", other.name).orElseThrow().toString().contains('"' + topic + '"'));
    }
}
