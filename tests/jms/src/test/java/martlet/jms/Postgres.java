package martlet.jms;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.util.FileSystemUtils;

/** A PostgreSQL server in a folder of its own. Closing it stops the server and removes the folder. */
final class Postgres implements AutoCloseable {
    private static final int PORT = 24432;
    /** PostgreSQL refuses to run as root. */
    private static final boolean IS_ROOT = System.getProperty("user.name").equals("root");

    private final Host host = Host.reserve();
    private final Path folder = Files.createTempDirectory("martlet-postgres");
    private final String data = folder.resolve("data").toString();

    Postgres() throws IOException {
        Files.setPosixFilePermissions(folder, PosixFilePermissions.fromString("rwxrwxrwx"));
        run("initdb", "--pgdata", data, "--username", "test", "--auth", "trust", "--no-sync");
        run("pg_ctl", "start", "--pgdata", data, "--log", folder.resolve("log").toString(), "--options",
                "-h %s -p %d -k '' -c max_prepared_transactions=100 -c fsync=off".formatted(host.address(), PORT));
    }

    String url() {
        return "jdbc:postgresql://" + host.address() + ":" + PORT + "/postgres?user=test";
    }

    private void run(String program, String... arguments) throws IOException {
        Path version;
        try (Stream<Path> versions = Files.list(Path.of("/usr/lib/postgresql"))) {
            version = versions.findFirst().orElseThrow();
        }
        List<String> command = new ArrayList<>(IS_ROOT ? List.of("runuser", "--user", "postgres", "--") : List.of());
        command.add(version.resolve("bin").resolve(program).toString());
        command.addAll(List.of(arguments));
        Path output = folder.resolve("output");
        Process process = new ProcessBuilder(command).directory(folder.toFile())
                .redirectErrorStream(true).redirectOutput(output.toFile()).start();
        assertEquals(0, process.onExit().join().exitValue(), Files.readString(output));
    }

    @Override
    public void close() throws IOException {
        run("pg_ctl", "stop", "--pgdata", data, "--mode", "immediate");
        FileSystemUtils.deleteRecursively(folder);
        host.close();
    }
}
