package main

func Example() {
	main()
	// Output:
	// fig
	// pear
}
