import docx
import openpyxl
import pypdf
from PIL import Image, ImageSequence
from reportlab.pdfgen.canvas import Canvas

colours = ["red", "lime", "blue"]

canvas = Canvas("report.pdf")
for colour in colours:
    canvas.drawString(72, 720, colour)
    canvas.showPage()
canvas.save()
print([page.extract_text().strip() for page in pypdf.PdfReader("report.pdf").pages])

first, *rest = (Image.new("RGB", (32, 32), colour) for colour in colours)
first.save("moving.gif", save_all=True, append_images=rest)
print([frame.convert("RGB").getpixel((5, 5)) for frame in ImageSequence.Iterator(Image.open("moving.gif"))])

letter = docx.Document()
letter.add_paragraph("Dear café")
letter.add_picture("moving.gif")
letter.save("letter.docx")
letter = docx.Document("letter.docx")
print(letter.paragraphs[0].text, len(letter.inline_shapes))

book = openpyxl.Workbook()
for n, colour in enumerate(colours):
    book.active.append([colour, n])
book.save("book.xlsx")
print(list(openpyxl.load_workbook("book.xlsx").active.values))
