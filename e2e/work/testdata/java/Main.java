import java.nio.file.*;
import java.util.stream.IntStream;

public class Main {
    public static void main(String[] args) throws Exception {
        Path file = Files.createTempFile("sum", ".txt");
        Files.writeString(file, IntStream.rangeClosed(1, 1000).parallel().sum() + "\n");
        Files.move(file, Path.of("sum.txt"), StandardCopyOption.REPLACE_EXISTING);
        System.out.println(new ProcessBuilder("cat", "sum.txt").inheritIO().start().waitFor());
    }
}
