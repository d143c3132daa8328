// Boxes and the arrows between them, where the server has laid them out.
const WIDTH = 176, HEIGHT = 50, ACROSS = 240, DOWN = 66;

export default {
  props: { boxes: Array, arrows: Array },
  emits: ["open"],
  template: `
    <div class="graph">
      <div :style="size">
        <svg :style="size" aria-hidden="true">
          <path v-for="[from, to] in arrows" :d="curve(boxes[from], boxes[to])" />
        </svg>
        <button v-for="(box, n) in boxes" type="button" class="box" :class="box.tone"
          :style="place(box)" :title="box.title" @click="$emit('open', n)">
          <span class="strong">{{ box.title }}</span><span>{{ box.state }}</span>
        </button>
      </div>
    </div>`,
  computed: {
    size() {
      const most = (key) => Math.max(0, ...this.boxes.map((box) => box[key]));
      return { width: most("column") * ACROSS + WIDTH + "px", height: most("row") * DOWN + HEIGHT + "px" };
    },
  },
  methods: {
    place(box) {
      const [left, top] = [box.column * ACROSS + "px", box.row * DOWN + "px"];
      return { left, top, width: WIDTH + "px", height: HEIGHT + "px" };
    },
    curve(from, to) {
      const [x1, y1] = [from.column * ACROSS + WIDTH, from.row * DOWN + HEIGHT / 2];
      const [x2, y2] = [to.column * ACROSS, to.row * DOWN + HEIGHT / 2];
      // One that skips a column bends round the boxes in its way.
      const bend = to.column - from.column > 1 && y1 === y2 ? DOWN * 0.62 : 0;
      const curve = `M${x1} ${y1}C${x1 + 40} ${y1 + bend} ${x2 - 48} ${y2 + bend} ${x2 - 8} ${y2}`;
      return `${curve}h7m-5 -4l5 4l-5 4`;
    },
  },
};
