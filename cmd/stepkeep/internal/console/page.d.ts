// The types that all of the page's modules share.

/** One of the console's pages. It is refreshed until another takes its place. */
interface View {
  title: string;
  node: HTMLElement;
  refresh(): Promise<void>;
}

/** What an element can be filled with. The false, null and undefined parts are left out. */
type Content = Node | string | false | null | undefined | Content[];
