import com.yahoo.labs.samoa.instances.Attribute;
import com.yahoo.labs.samoa.instances.DenseInstance;
import com.yahoo.labs.samoa.instances.Instance;
import com.yahoo.labs.samoa.instances.Instances;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.stream.IntStream;
import moa.clusterers.clustream.WithKmeans;

/** Prints the CPU seconds that MOA's CluStream takes to learn some points once the JIT is warm, then its centres. */
public class TimeCluStream {
    public static void main(String[] arguments) throws Exception {
        byte[] bytes = Files.readAllBytes(Path.of(arguments[0]));
        DoubleBuffer values = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asDoubleBuffer();
        int width = Integer.parseInt(arguments[1]);
        var columns = IntStream.range(0, width).mapToObj(column -> new Attribute("x" + column)).toList();
        Instances header = new Instances("points", columns, 0);
        Instance[] rows = new Instance[values.remaining() / width];
        for (int row = 0; row < rows.length; row++) {
            double[] point = new double[width];
            values.get(point);
            rows[row] = new DenseInstance(1.0, point);
            rows[row].setDataset(header);
        }
        WithKmeans model = new WithKmeans();
        learn(new WithKmeans(), rows, rows.length / 8, arguments[2]);
        System.out.println(learn(model, rows, rows.length, arguments[2]));
        for (var cluster : model.getClusteringResult().getClustering()) {
            System.out.println(Arrays.toString(cluster.getCenter()));
        }
    }

    static double learn(WithKmeans model, Instance[] rows, int count, String options) {
        model.getOptions().setViaCLIString(options);
        model.prepareForUse();
        long began = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        for (int row = 0; row < count; row++) {
            model.trainOnInstance(rows[row]);
        }
        return (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() - began) / 1e9;
    }
}
