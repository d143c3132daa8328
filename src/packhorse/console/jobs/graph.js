// Boxes and the arrows between them, where the server has laid them out. A gap has no title.
const WIDTH = 168, HEIGHT = 50, ACROSS = 224, DOWN = 66;

export default {
  props: { boxes: Array, arrows: Array },
  emits: ["open"],
  template: `
    <div class="graph">
      <div :style="size">
        <svg :style="size" aria-hidden="true">
          <path v-for="[from, to] in arrows" :d="curve(boxes[from], boxes[to])" />
        </svg>
        <template v-for="(box, n) in boxes">
          <button v-if="box.title" type="button" class="box" :class="box.tone" :style="place(box)"
            :title="box.title + ': ' + box.state" @click="$emit('open', n)">
            <span class="strong">{{ box.title }}</span><span>{{ box.state }}</span>
          </button>
        </template>
      </div>
    </div>`,
  computed: {
    size() {
      const most = (key) => Math.max(0, ...this.boxes.map((box) => box[key]));
      return { width: most("column") * ACROSS + WIDTH + "px", height: (most("row") + 0.5) * DOWN + "px" };
    },
  },
  methods: {
    place(box) {
      const [left, top] = [box.column * ACROSS + "px", box.row * DOWN - HEIGHT / 2 + "px"];
      return { left, top, width: WIDTH + "px", height: HEIGHT + "px" };
    },
    curve(from, to) {
      const [x1, y1] = [from.column * ACROSS + WIDTH, from.row * DOWN];
      const [x2, y2] = [to.column * ACROSS - 8, to.row * DOWN];
      const end = to.title ? "h7m-5 -4l5 4l-5 4" : `h${WIDTH + 8}`;
      return `M${x1} ${y1}C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}${end}`;
    },
  },
};
